//! Outcomes over time, as stacked bars in a box of 100 by 100.

use std::time::{Duration, SystemTime};

use super::view::utc;
use crate::clock::{from_unix_micros, micros, unix_micros};
use crate::store::Activity;

/// A stretch of time to chart: its name, its number of bars, and the minutes in each.
#[derive(Clone, Copy)]
pub(super) struct Range(pub &'static str, u32, u64);

pub(super) const RANGES: [Range; 4] =
    [Range("1h", 60, 1), Range("6h", 72, 5), Range("24h", 72, 20), Range("7d", 84, 120)];

impl Range {
    pub fn named(name: &str) -> Self {
        RANGES.into_iter().find(|range| range.0 == name).unwrap_or(RANGES[2])
    }

    fn step(self) -> Duration {
        Duration::from_mins(self.2)
    }

    /// When the first bar begins, if the last is the one that holds `now`.
    pub fn start(self, now: SystemTime) -> SystemTime {
        let (now, step) = (unix_micros(now), micros(self.step()));
        from_unix_micros(now - now % step - step * i64::from(self.1 - 1))
    }
}

pub(super) struct Chart {
    pub range: Range,
    pub total: Activity,
    /// The count at the top edge.
    pub top: u64,
    pub bars: Vec<Bar>,
    /// The times at which the chart's quarters begin.
    pub ticks: Vec<String>,
}

pub(super) struct Bar {
    pub x: f32,
    pub width: f32,
    pub since: String,
    pub until: String,
    pub activity: Activity,
    /// Each outcome's name, top edge and height.
    pub parts: Vec<(&'static str, f32, f32)>,
}

impl Chart {
    pub fn new(range: Range, now: SystemTime, minutes: &[(SystemTime, Activity)]) -> Self {
        let (start, step) = (range.start(now), range.step());
        let (mut sums, mut total) =
            (vec![Activity::default(); range.1 as usize], Activity::default());
        for (minute, activity) in minutes {
            let place = minute.duration_since(start).unwrap_or_default().as_secs() / step.as_secs();
            add(&mut sums[place.min(u64::from(range.1) - 1) as usize], activity);
            add(&mut total, activity);
        }
        let tallest = sums.iter().map(|sum| sum.succeeded + sum.dead + sum.unhandled).max();
        let top = round_up(tallest.unwrap_or(0));
        let slot = 100.0 / range.1 as f32;
        let time = |place: u32, format| utc(start + step * place, format);
        let bar = |(place, activity): (u32, Activity)| {
            let Activity { dead, unhandled, succeeded, .. } = activity;
            let (mut y, mut parts) = (100.0, Vec::new());
            for (name, events) in
                [("dead", dead), ("unhandled", unhandled), ("succeeded", succeeded)]
            {
                if events > 0 {
                    // One dead letter among thousands of successes must still be seen.
                    let height = (100.0 * events as f32 / top as f32).max(1.2);
                    y -= height;
                    parts.push((name, y, height));
                }
            }
            let [since, until] = [place, place + 1].map(|place| time(place, "%Y-%m-%d %H:%M"));
            Bar {
                x: slot * (place as f32 + 0.11),
                width: slot * 0.78,
                since,
                until,
                activity,
                parts,
            }
        };
        let format = if step > Duration::from_hours(1) { "%a %H:%M" } else { "%H:%M" };
        let ticks = (0..4).map(|quarter| time(range.1 / 4 * quarter, format)).collect();
        Self { range, total, top, bars: (0..).zip(sums).map(bar).collect(), ticks }
    }
}

fn add(sum: &mut Activity, more: &Activity) {
    sum.received += more.received;
    sum.succeeded += more.succeeded;
    sum.dead += more.dead;
    sum.unhandled += more.unhandled;
    sum.rejected += more.rejected;
}

/// A round, even number above `count`.
fn round_up(count: u64) -> u64 {
    let unit = 10_u64.pow(count.max(1).ilog10()).max(2);
    (count / unit + 1) * unit
}
