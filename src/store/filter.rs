use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Serial, Status, text};
use crate::event::Label;

/// Selects stored events. It starts with all of them, and each condition narrows it.
///
/// ```
/// # use oncebox::{Filter, Status};
/// # use std::time::{Duration, SystemTime};
/// let six_hours_ago = SystemTime::now() - Duration::from_secs(6 * 3600);
/// let filter = Filter::all().source("stripe").status(Status::Dead).since(six_hours_ago);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Filter {
    /// From this source.
    pub source: Option<Label>,
    /// Of this tenant.
    pub tenant: Option<Label>,
    /// Of this type; `Some(None)` selects events that have no type.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub kind: Option<Option<Label>>,
    /// With one of these ids. An empty list selects nothing.
    pub ids: Option<Vec<Label>>,
    /// With one of these numbers. An empty list selects nothing.
    pub serials: Option<Vec<Serial>>,
    /// With this status.
    pub status: Option<Status>,
    /// Ended with this [cause](super::Attempt::cause).
    pub cause: Option<String>,
    /// Received at or after this time.
    #[serde(with = "text::optional_time")]
    pub since: Option<SystemTime>,
    /// Received before this time.
    #[serde(with = "text::optional_time")]
    pub until: Option<SystemTime>,
    /// With a lower number than this, for paging.
    pub before: Option<Serial>,
}

impl Filter {
    /// Every event.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only those from this source.
    #[must_use]
    pub fn source(self, source: impl Into<Label>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// Only those of this tenant.
    #[must_use]
    pub fn tenant(self, tenant: impl Into<Label>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Only those of this type.
    #[must_use]
    pub fn kind(self, kind: impl Into<Label>) -> Self {
        Self { kind: Some(Some(kind.into())), ..self }
    }

    /// Only those with one of these ids.
    #[must_use]
    pub fn ids(self, ids: impl IntoIterator<Item: Into<Label>>) -> Self {
        Self { ids: Some(ids.into_iter().map(Into::into).collect()), ..self }
    }

    /// Only those with one of these numbers.
    #[must_use]
    pub fn serials(self, serials: impl IntoIterator<Item = Serial>) -> Self {
        Self { serials: Some(serials.into_iter().collect()), ..self }
    }

    /// Only those with this status.
    #[must_use]
    pub fn status(self, status: Status) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Only those received at or after this time.
    #[must_use]
    pub fn since(self, time: SystemTime) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Only those received before this time.
    #[must_use]
    pub fn until(self, time: SystemTime) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Only those with a lower number: the next page after the one that ended with `serial`.
    #[must_use]
    pub fn before(self, serial: Serial) -> Self {
        Self { before: Some(serial), ..self }
    }
}

/// Tells a field that is `null` from one that is absent.
fn present<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Option<Label>>, D::Error> {
    Option::deserialize(from).map(Some)
}
