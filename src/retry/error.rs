use std::error::Error as StdError;
use std::fmt;

use super::{BoxError, Class, Mark};

/// Why a guarded effect gave no result. It carries its [`Class`] through `?`.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    mark: Mark,
}

/// The cases of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The effect ran and returned an error.
    Failed,
    /// Another copy is running the effect right now.
    Running,
    /// The effect may have happened, and running it again is not safe.
    InDoubt,
    /// The key has been used for something else.
    Conflict,
    /// This worker no longer holds the event, so nothing was committed.
    LeaseLost,
    /// The result could not be stored as JSON, or the stored one does not fit the type asked for.
    Value,
    /// The store failed.
    Store,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, class: Option<Class>, cause: impl Into<BoxError>) -> Self {
        Self { kind, mark: Mark { class, cause: cause.into() } }
    }

    /// Like [`new`](Self::new), with `context` ahead of the cause in the chain.
    pub(crate) fn caused_by(
        kind: ErrorKind,
        class: Option<Class>,
        context: impl fmt::Display,
        cause: impl Into<BoxError>,
    ) -> Self {
        Self::new(kind, class, WithContext { context: context.to_string(), source: cause.into() })
    }

    /// Which case this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What to do about it, or `None` if the error is unclassified.
    pub fn class(&self) -> Option<Class> {
        self.mark.class
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.mark.cause, f)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.mark)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{context}")]
struct WithContext {
    context: String,
    source: BoxError,
}
