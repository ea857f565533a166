//! Results go to standard output, and all that is said about them to standard error.

use std::io::{IsTerminal, stderr, stdin};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use oncebox::operate::{describe_filter, parse_time, printable, roughly};
use oncebox::{BoxError, Filter, Label, Operator};
use serde::Serialize;

use super::{Ended, Options};

pub struct Console {
    pub operator: Operator,
    pub json: bool,
    pub now: SystemTime,
    yes: bool,
    zone: TimeZone,
    zone_name: Option<String>,
}

impl Console {
    pub fn new(operator: Operator, options: &Options) -> Result<Self, BoxError> {
        let zone_name = options.tz.as_deref().map(|name| name.trim().to_owned());
        let zone = zone_name.as_deref().map_or_else(|| Ok(TimeZone::system()), TimeZone::get)?;
        let Options { json, yes, .. } = *options;
        Ok(Self { operator, json, yes, now: SystemTime::now(), zone, zone_name })
    }

    pub fn read_time(&self, text: &str) -> Result<SystemTime, BoxError> {
        Ok(parse_time(text, self.now, self.zone_name.as_deref())?)
    }

    /// With its offset, and in a form that [`read_time`](Self::read_time) takes back.
    pub fn time(&self, time: SystemTime) -> String {
        let time = Timestamp::try_from(time).unwrap_or_default();
        time.to_zoned_datetime(self.zone.clone()).strftime("%Y-%m-%d %H:%M:%S%:z").to_string()
    }

    pub fn age(&self, time: Option<SystemTime>) -> String {
        time.map_or("-".into(), |time| roughly(self.now.duration_since(time).unwrap_or_default()))
    }

    /// Says what a filter was taken to mean.
    pub fn announce(&self, filter: &Filter) {
        let zone = self.zone.iana_name().unwrap_or("the system's zone");
        eprintln!("Selecting {} (times in {zone})", describe_filter(filter, |t| self.time(t)));
    }

    /// Prints `value` for a script, or `text` for a person.
    pub fn answer(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Ended {
        if self.json {
            // JSON lets these through as they are, and a terminal would obey them.
            let unsafe_here = |c: char| c >= '\x7f' && printable(c.to_string()).starts_with('\\');
            let json = serde_json::to_string(value)?;
            let escape = |c| if unsafe_here(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
            crate::print(json.chars().map(escape).collect::<String>())?;
        } else {
            crate::print(text())?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// An error unless the user agrees, now or beforehand.
    pub fn confirm(&self, question: &str) -> Result<(), BoxError> {
        if self.yes {
            return Ok(());
        }
        if !stdin().is_terminal() || !stderr().is_terminal() {
            return Err(format!(
                "nothing was changed: there is no terminal to ask on, so give --yes to {question}"
            )
            .into());
        }
        eprint!("Really {question}? [y/N] ");
        let mut answer = String::new();
        stdin().read_line(&mut answer)?;
        match &*answer.trim().to_lowercase() {
            "y" | "yes" => Ok(()),
            _ => Err("nothing was changed".into()),
        }
    }
}

/// Columns that hold only counts are set to the right.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(printable)).collect();
    if rows.is_empty() {
        return "(none)".into();
    }
    let counts: [bool; N] =
        std::array::from_fn(|i| rows.iter().all(|row| row[i].parse::<u64>().is_ok()));
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.map(str::to_uppercase)).add_rows(rows);
    for (column, is_count) in table.column_iter_mut().zip(counts) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if is_count {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    table.trim_fmt()
}

pub fn or_dash(label: Option<&Label>) -> String {
    label.map_or("-".into(), Label::to_string)
}

/// A bar, or a spinner if there is no total. It is drawn only on a terminal, and cleared when dropped.
pub fn progress(message: &'static str, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} {wide_bar} {percent}%, {eta} to go",
        None => "{spinner} {msg} {elapsed}",
    };
    let style = ProgressStyle::with_template(template).expect("both templates are valid");
    let bar = ProgressBar::new(total.unwrap_or(0)).with_style(style).with_message(message);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// Awaits `work` behind a spinner.
pub async fn waiting<T>(message: &'static str, work: impl Future<Output = T>) -> T {
    let _spinner = progress(message, None);
    work.await
}

/// Who is running the command, for the record.
pub fn user() -> String {
    let name =
        ["SUDO_USER", "USER", "USERNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    name.unwrap_or("the command line".into())
}
