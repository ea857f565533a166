use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::clock::{micros, unix_micros};
use crate::event::Label;
use crate::store::{Key, ReplayId, Serial};

/// SQL text and its parameters. Only the crate's own literals ever become text.
#[derive(Clone)]
pub struct Statement {
    pub text: Cow<'static, str>,
    pub params: Vec<Param>,
}

/// A [`Statement`] from its text and the values of `?1`, `?2` and so on.
macro_rules! statement {
    ($text:expr $(, $param:expr)* $(,)?) => {
        $crate::backend::sql::Statement {
            text: $text.into(),
            params: vec![$($crate::backend::sql::Param::from($param)),*],
        }
    };
}
pub(crate) use statement;

impl Statement {
    /// Appends text.
    pub fn push(&mut self, text: &str) -> &mut Self {
        self.text.to_mut().push_str(text);
        self
    }

    /// Appends text in which `?` stands for one more parameter.
    pub fn push_with(&mut self, text: &str, param: impl Into<Param>) -> &mut Self {
        self.params.push(param.into());
        self.push(&text.replace('?', &format!("?{}", self.params.len())))
    }
}

/// A value on its way to the database. Even a null has a type, which Postgres needs.
#[derive(Clone)]
pub enum Param {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Bytes>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
}

macro_rules! params {
    ($($type:ty => $variant:ident($convert:expr),)*) => {$(
        impl From<$type> for Param {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }

        impl From<Option<$type>> for Param {
            fn from(value: Option<$type>) -> Self {
                Self::$variant(value.map($convert))
            }
        }
    )*};
}

params! {
    i64 => Int(|n| n),
    usize => Int(|n| i64::try_from(n).unwrap_or(i64::MAX)),
    Serial => Int(|serial| serial.0),
    ReplayId => Int(|id| id.0),
    Duration => Int(micros),
    SystemTime => Int(unix_micros),
    String => Text(|text| text),
    &str => Text(str::to_owned),
    &Label => Text(|label| label.as_str().to_owned()),
    &Key => Text(|key| key.as_str().to_owned()),
    Bytes => Bytes(|bytes| bytes),
}

impl From<&[Serial]> for Param {
    fn from(serials: &[Serial]) -> Self {
        Self::Ints(serials.iter().map(|serial| serial.0).collect())
    }
}

impl From<&[Label]> for Param {
    fn from(labels: &[Label]) -> Self {
        Self::Texts(labels.iter().map(|label| label.as_str().to_owned()).collect())
    }
}
