//! Reads an event's ordering key and version.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::event::{Event, Order};
use crate::verify::{Field, Reading};

pub(super) enum Ordering {
    Fields { key: Field, version: Option<(Field, Version)> },
    Custom(Box<Place>),
}

type Place = dyn Fn(&Event) -> Option<Order> + Send + Sync;

/// What a number means. An RFC 3339 time is always read as microseconds.
#[derive(Clone, Copy)]
pub(super) enum Version {
    Whole,
    Seconds,
}

impl Ordering {
    pub fn fields(&self) -> Vec<&Field> {
        match self {
            Self::Fields { key, version } => version.iter().map(|v| &v.0).chain([key]).collect(),
            Self::Custom(_) => Vec::new(),
        }
    }

    pub fn place(
        &self,
        event: &Event,
        reading: &Reading<'_>,
        warn: impl Fn(fmt::Arguments<'_>),
    ) -> Option<Order> {
        match self {
            Self::Fields { key, version } => {
                let key = reading.label(key)?;
                let version = version.as_ref().and_then(|(field, format)| {
                    let version = reading.bytes(field).and_then(|text| format.parse(&text));
                    if version.is_none() {
                        let expected = format.expected();
                        warn(format_args!("{field} holds no RFC 3339 time and no {expected}"));
                    }
                    version
                });
                Some(Order { key, version })
            }
            Self::Custom(place) => {
                catch_unwind(AssertUnwindSafe(|| place(event))).unwrap_or_else(|_| {
                    warn(format_args!("the function given to `order_with` panicked"));
                    None
                })
            }
        }
    }
}

impl Version {
    fn parse(self, text: &[u8]) -> Option<i64> {
        let text = str::from_utf8(text).ok()?.trim();
        let real = || text.parse::<f64>().ok();
        let whole = |real: f64| (real.fract() == 0.0 && real.abs() < 9e18).then_some(real as i64);
        let number = match self {
            Self::Whole => text.parse().ok().or_else(|| whole(real()?)),
            Self::Seconds => real().and_then(|seconds| whole((seconds * 1e6).round())),
        };
        number.or_else(|| Some(text.parse::<jiff::Timestamp>().ok()?.as_microsecond()))
    }

    fn expected(self) -> &'static str {
        match self {
            Self::Whole => "whole number (`order_by_seconds` takes fractions)",
            Self::Seconds => "number of seconds",
        }
    }
}
