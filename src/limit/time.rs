//! Monotonic time for less than it costs to ask the system, which would dominate a decision.
//!
//! The processor's counter is cheap but drifts, so it only bridges gaps between true readings.

use tokio::time::Instant;

use crate::clock::{Clock, micros};

/// How long the counter is trusted. No error can be larger.
const BRIDGE_NANOS: u64 = 100_000;

pub(super) struct Stopwatch {
    origin: Instant,
    clock: Clock,
    counter: quanta::Clock,
    bridge_nanos: u64,
}

/// The counter and the true time, as they were last read together.
#[derive(Default)]
pub(super) struct Reading {
    ticks: u64,
    micros: i64,
}

impl Stopwatch {
    pub(super) fn start(clock: Clock) -> Self {
        let before = std::time::Instant::now();
        let origin = Instant::now();
        // A test that has paused Tokio's clock makes it jump, which the counter would not see.
        let is_real = (before..=std::time::Instant::now()).contains(&origin.into_std());
        let bridge_nanos = if is_real { BRIDGE_NANOS } else { 0 };
        Self { origin, clock, counter: quanta::Clock::new(), bridge_nanos }
    }

    /// Microseconds since the start, plus the clock's offset.
    #[inline]
    pub(super) fn now(&self, last: &mut Reading) -> i64 {
        let ticks = self.counter.raw();
        let mut since = self.counter.delta_as_nanos(last.ticks, ticks);
        // A counter that has not moved on may have been reset, or belong to another processor.
        if since == 0 || since >= self.bridge_nanos {
            (*last, since) = (Reading { ticks, micros: micros(self.origin.elapsed()) }, 0);
        }
        last.micros + (since / 1000) as i64 + self.clock.offset_micros()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_stays_within_a_bridge_of_the_truth() {
        let (stopwatch, mut last) = (Stopwatch::start(Clock::default()), Reading::default());
        let (truth, bridge) = (|| micros(stopwatch.origin.elapsed()), BRIDGE_NANOS as i64 / 1000);
        while truth() < 20_000 {
            let (before, now, after) = (truth(), stopwatch.now(&mut last), truth());
            assert!((before - bridge..=after + bridge).contains(&now), "{before} {now} {after}");
        }
    }
}
