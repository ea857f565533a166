//! What every page shares: who is looking, the frame, and how values are written.

use std::time::SystemTime;

use askama::Template;
use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderValue};

use super::query::Query;
use crate::event::Label;
use crate::operate::{self, Operator};
use crate::retry::describe;
use crate::store::{DeadGroup, Filter, StoreError};
use crate::verify::Reply;

pub(super) const STYLE: &str = include_str!("style.css");

/// Each tab's page and name.
const TABS: [(&str, &str); 6] = [
    ("overview", "Overview"),
    ("events", "Events"),
    ("dead", "Dead letters"),
    ("replays", "Replays"),
    ("rejections", "Rejections"),
    ("operations", "Operations"),
];

pub(super) struct Visit {
    pub operator: Operator,
    pub query: Query,
    /// Who it is, if they may make changes.
    pub user: Option<String>,
    pub now: SystemTime,
}

/// Why a page cannot be shown or a change made.
pub(super) struct Fault {
    status: StatusCode,
    message: String,
}

impl Fault {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad_input(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("There is no such {what}."))
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("That failed: {}.", describe(&error)))
    }
}

#[derive(Template)]
#[template(config = "src/admin/askama.toml", path = "frame.html")]
struct Frame<'a> {
    v: &'a Visit,
    tab: &'a str,
    title: &'a str,
    refresh: bool,
    /// Rendered by another template, which has escaped it.
    content: &'a str,
}

#[derive(Template)]
#[template(config = "src/admin/askama.toml", path = "fault.html")]
struct Explanation<'a> {
    message: &'a str,
}

impl Visit {
    pub fn page(&self, tab: &str, title: &str, content: &impl Template) -> Reply {
        self.live_page(tab, title, false, content)
    }

    /// A page that reloads itself while `refresh` holds.
    pub fn live_page(
        &self,
        tab: &str,
        title: &str,
        refresh: bool,
        content: &impl Template,
    ) -> Reply {
        let framed =
            |content: String| Frame { v: self, tab, title, refresh, content: &content }.render();
        let Ok(html) = content.render().and_then(framed) else {
            return super::access::refusal(StatusCode::INTERNAL_SERVER_ERROR);
        };
        let mut reply = Reply::new(html.into());
        reply
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
        reply
    }

    pub fn explain(&self, Fault { status, message }: &Fault) -> Reply {
        let mut reply =
            self.page("", status.canonical_reason().unwrap_or_default(), &Explanation { message });
        *reply.status_mut() = *status;
        reply
    }

    pub fn can_change(&self) -> bool {
        self.user.is_some()
    }

    pub fn link(&self, page: &str) -> Query {
        Query::page(page)
    }

    pub fn group_link(&self, page: &str, group: &DeadGroup) -> Query {
        Query::of_group(page, group)
    }

    /// A number with its thousands set apart.
    pub fn count(&self, number: &u64) -> String {
        match number / 1000 {
            0 => number.to_string(),
            thousands => format!("{},{:03}", self.count(&thousands), number % 1000),
        }
    }

    pub fn events(&self, number: &u64) -> String {
        format!("{} event{}", self.count(number), if *number == 1 { "" } else { "s" })
    }

    pub fn time(&self, time: &SystemTime) -> String {
        utc(*time, "%Y-%m-%d %H:%M:%S")
    }

    pub fn age(&self, time: &SystemTime) -> String {
        operate::roughly(self.now.duration_since(*time).unwrap_or_default())
    }

    pub fn took(&self, duration: &std::time::Duration) -> String {
        operate::roughly(*duration)
    }

    pub fn text(&self, text: &(impl AsRef<[u8]> + ?Sized)) -> String {
        operate::printable(text)
    }

    pub fn label(&self, label: &Option<Label>) -> String {
        label.as_ref().map_or_else(|| "–".into(), operate::printable)
    }

    pub fn describe(&self, filter: &Filter) -> String {
        operate::describe_filter(filter, |time| self.time(&time))
    }
}

pub(super) fn utc(time: SystemTime, format: &str) -> String {
    jiff::Timestamp::try_from(time).unwrap_or_default().strftime(format).to_string()
}
