//! Times in the JSON of reports: RFC 3339 in UTC, and durations in seconds.

use std::time::Duration;

use serde::Serializer;

pub fn seconds<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_f64(duration.as_secs_f64())
}

pub mod time {
    use std::time::SystemTime;

    use jiff::Timestamp;
    use serde::Serializer;
    use serde::ser::Error;

    pub fn serialize<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&Timestamp::try_from(*time).map_err(S::Error::custom)?)
    }
}

pub mod optional_time {
    use std::time::SystemTime;

    use jiff::Timestamp;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
        match time {
            Some(time) => super::time::serialize(time, to),
            None => to.serialize_none(),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SystemTime>, D::Error> {
        let parse = |text: String| text.parse::<Timestamp>().and_then(SystemTime::try_from);
        Option::deserialize(from)?.map(parse).transpose().map_err(D::Error::custom)
    }
}
