//! The parameters of a link or a form.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::SystemTime;

use super::view::Fault;
use crate::operate::parse_time;
use crate::store::{DeadGroup, Filter, Replay, Serial};

/// The parameters that select events.
const FILTER: [&str; 10] =
    ["source", "tenant", "type", "untyped", "id", "number", "status", "cause", "since", "until"];

/// `Display` gives the link.
#[derive(Clone, Default)]
pub(super) struct Query(BTreeMap<String, String>);

impl Query {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub fn page(page: &str) -> Self {
        Self::default().with("page", page)
    }

    /// A page about the dead letters of one group.
    pub fn of_group(page: &str, group: &DeadGroup) -> Self {
        let query = Self::page(page).with("source", &group.source).with("status", "dead");
        let query = query.with("cause", &group.cause);
        match &group.kind {
            Some(kind) => query.with("type", kind),
            None => query.with("untyped", 1),
        }
    }

    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.0.insert(name.into(), value.to_string());
        self
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Another page, about the same events.
    pub fn carry_to(&self, page: &str) -> Self {
        let mut carried = self.clone();
        carried.0.retain(|name, value| {
            FILTER.contains(&&**name) && (!value.is_empty() || name == "cause")
        });
        carried.with("page", page)
    }

    /// As [`carry_to`](Self::carry_to), with times fixed, so that a change takes the events that
    /// were counted for it and no later ones.
    pub fn pinned(&self, page: &str, filter: &Filter, now: SystemTime) -> Self {
        let exact = |time| jiff::Timestamp::try_from(time).unwrap_or_default();
        let query = self.carry_to(page).with("until", exact(filter.until.unwrap_or(now)));
        filter.since.into_iter().fold(query, |query, since| query.with("since", exact(since)))
    }

    /// A value as it was typed, or nothing.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// A value without the spaces around it, unless that leaves nothing.
    pub fn get(&self, name: &str) -> Option<&str> {
        Some(self.text(name).trim()).filter(|text| !text.is_empty())
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Fault> {
        let parsed = self.get(name).map(str::parse).transpose();
        parsed.map_err(|error| Fault::bad_input(format!("The {name} cannot be read: {error}.")))
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Fault> {
        self.parsed(name)?.ok_or_else(|| Fault::bad_input(format!("The {name} is missing.")))
    }

    pub fn filter(&self, now: SystemTime) -> Result<Filter, Fault> {
        let time = |name| {
            let time = self.get(name).map(|text| parse_time(text, now, Some("UTC")));
            time.transpose().map_err(|error| Fault::bad_input(format!("{error}.")))
        };
        // A group's type was not typed, so any spaces around it are part of it.
        let kind =
            self.get("type").map(|typed| if self.has("cause") { self.text("type") } else { typed });
        Ok(Filter {
            source: self.get("source").map(Into::into),
            tenant: self.get("tenant").map(Into::into),
            kind: kind.map(|kind| Some(kind.into())).or(self.has("untyped").then_some(None)),
            ids: self.get("id").map(|id| vec![id.into()]),
            serials: self.parsed("number")?.map(|number| vec![Serial(number)]),
            status: self.parsed("status")?,
            cause: self.0.get("cause").cloned(),
            since: time("since")?,
            until: time("until")?,
            before: self.parsed("before")?.map(Serial),
        })
    }

    pub fn replay(&self, now: SystemTime) -> Result<Replay, Fault> {
        let steps = self.text("redo").split(',').map(str::trim).filter(|step| !step.is_empty());
        Ok(Replay {
            redo: steps.map(Into::into).collect(),
            per_second: self.parsed("rate")?,
            reason: self.get("reason").map(Into::into),
            ..Replay::new(self.filter(now)?)
        })
    }
}

impl Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "?{}",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish()
        )
    }
}
