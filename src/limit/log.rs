//! The arithmetic of one key. `backend/redis/rate.lua` does the same on a server.
//!
//! An exact log would hold a time for every request. This one holds a running total, and each
//! window marks the total at most 64 times in its length. Units between two marks leave the window
//! together with the last of them: never early, and late by under a 64th of the window.

use std::collections::VecDeque;

use crate::clock::{from_micros, micros};
use crate::store::{Balance, Take};

const MARKS_PER_WINDOW: i64 = 64;

/// By the time `at`, in microseconds, a key had taken `total` units.
#[derive(Clone, Copy)]
struct Mark {
    at: i64,
    total: u64,
}

#[derive(Clone)]
pub(super) struct Log {
    newest: Mark,
    paused_until: i64,
    windows: Box<[Window]>,
}

#[derive(Clone)]
struct Window {
    /// How much of the total has left this window.
    expired: u64,
    /// The first request from this time on is kept apart from those before it.
    next_mark: i64,
    marks: VecDeque<Mark>,
}

impl Log {
    /// An empty log for windows of these lengths.
    pub(super) fn new(lengths: &[i64]) -> Self {
        let window = Window { expired: 0, next_mark: i64::MIN, marks: VecDeque::new() };
        Self {
            newest: Mark { at: i64::MIN, total: 0 },
            paused_until: i64::MIN,
            windows: vec![window; lengths.len()].into(),
        }
    }

    /// As [`RateStore::take`](crate::store::RateStore::take).
    pub(super) fn take(&mut self, lengths: &[i64], now: i64, take: &Take) -> Balance {
        if !take.pause.is_zero() {
            self.paused_until = self.paused_until.max(now + micros(take.pause));
        }
        let (cost, margin) = (u64::from(take.cost), micros(take.margin));

        // The tier to tell of has the longest wait, or failing that the least room.
        let (mut tier, mut wait, mut room) = (0, 0, u64::MAX);
        for (index, (window, &length)) in self.windows.iter_mut().zip(lengths).enumerate() {
            window.expire(self.newest, now - length);
            let limit = u64::from(take.tiers[index].limit);
            let left = limit.saturating_sub(self.newest.total - window.expired);
            if cost > left {
                let refills = if cost > limit { (cost - 1) / limit } else { 0 };
                let must_expire =
                    (self.newest.total + cost - refills * limit).saturating_sub(limit);
                let own_wait = (window.expiry(self.newest, must_expire, length, now))
                    .saturating_add((length + margin).saturating_mul(refills as i64));
                if own_wait >= wait {
                    (tier, wait, room) = (index, own_wait, left);
                }
            } else if wait == 0 && left <= room {
                (tier, room) = (index, left);
            }
        }
        if self.paused_until > now {
            (wait, room) = (wait.max(self.paused_until - now), 0);
        }

        let fits = wait == 0;
        if fits {
            if !take.dry_run {
                self.record(lengths, now, take);
                room -= cost;
            }
            let window = &self.windows[tier];
            wait = window.expiry(self.newest, window.expired + 1, lengths[tier], now);
        }
        Balance { fits, tier, remaining: room as u32, wait: from_micros(wait) }
    }

    /// Counts the cost whether or not it fits.
    pub(super) fn record(&mut self, lengths: &[i64], now: i64, take: &Take) {
        if take.cost == 0 {
            return;
        }
        for (window, length) in self.windows.iter_mut().zip(lengths) {
            if now >= window.next_mark {
                window.next_mark = now + length / MARKS_PER_WINDOW;
                if self.newest.total > window.expired {
                    window.marks.push_back(self.newest);
                }
            }
        }
        self.newest.at = self.newest.at.max(now + micros(take.margin));
        self.newest.total += u64::from(take.cost);
    }

    /// Whether an empty log would give the same answers from now on.
    pub(super) fn is_idle(&self, longest: i64, now: i64) -> bool {
        self.newest.at <= now - longest && self.paused_until <= now
    }
}

impl Window {
    fn expire(&mut self, newest: Mark, cutoff: i64) {
        while let Some(mark) = self.marks.pop_front_if(|mark| mark.at <= cutoff) {
            self.expired = mark.total;
        }
        if newest.at <= cutoff {
            self.expired = newest.total;
        }
    }

    /// How long until the first `total` units have left. Zero if they have, or were never taken.
    fn expiry(&self, newest: Mark, total: u64, length: i64, now: i64) -> i64 {
        if total <= self.expired || total > newest.total {
            return 0;
        }
        self.marks.iter().find(|mark| mark.total >= total).unwrap_or(&newest).at + length - now
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Tier;

    #[test]
    fn state_does_not_grow_with_the_limit() {
        let (tiers, lengths) = ([Tier::per_second(u32::MAX)], [1_000_000]);
        let mut log = Log::new(&lengths);
        for now in (0..3_000_000).step_by(20) {
            assert!(log.take(&lengths, now, &Take::new(&tiers, 1)).fits);
            assert!(log.windows[0].marks.len() <= 65);
        }
    }
}
