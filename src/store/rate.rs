use std::time::Duration;

use async_trait::async_trait;

use super::{Clocked, StoreResult};

/// Counts requests for all the processes that share a [`Limiter`](crate::limit::Limiter)'s name.
///
/// A unit that is taken counts against each tier until that tier's window has passed, measured
/// from when it was taken plus its [margin](Take::margin). To keep a key's state small, a store may
/// count a unit for up to a 64th of the window longer, and never for less. It drops a key by
/// itself once nothing counts and no pause holds.
#[async_trait]
pub trait RateStore: Clocked + Send + Sync + 'static {
    /// Applies the pause, then takes the cost from every tier if all have room, or else from none.
    ///
    /// `key` is a digest, and always comes with the same windows. Its limits may change.
    async fn take(&self, key: [u8; 16], take: Take<'_>) -> StoreResult<Balance>;
}

/// One sliding window: at most `limit` units in any stretch of time that is `window` long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tier {
    /// How many units fit. A request costs one unless it says otherwise.
    pub limit: u32,
    /// How long a unit counts.
    pub window: Duration,
}

impl Tier {
    /// At most `limit` in any `window`.
    pub const fn new(limit: u32, window: Duration) -> Self {
        Self { limit, window }
    }

    /// At most `limit` in any second.
    pub const fn per_second(limit: u32) -> Self {
        Self::new(limit, Duration::from_secs(1))
    }

    /// At most `limit` in any minute.
    pub const fn per_minute(limit: u32) -> Self {
        Self::new(limit, Duration::from_mins(1))
    }

    /// At most `limit` in any hour.
    pub const fn per_hour(limit: u32) -> Self {
        Self::new(limit, Duration::from_hours(1))
    }

    /// At most `limit` in any 24 hours.
    pub const fn per_day(limit: u32) -> Self {
        Self::new(limit, Duration::from_hours(24))
    }
}

/// What a [`RateStore`] is asked to do with a key.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Take<'a> {
    /// The key's limits, shortest window first. There is at least one, and none is zero.
    pub tiers: &'a [Tier],
    /// How many units to take.
    pub cost: u32,
    /// Take nothing, and only tell how long `cost` units would wait. Those beyond a tier's limit
    /// wait for a further window and margin, once for each time that they fill it.
    pub dry_run: bool,
    /// How much later than now the units count as taken.
    pub margin: Duration,
    /// Refuse the key for this long from now, unless it is paused for longer already.
    pub pause: Duration,
}

impl<'a> Take<'a> {
    /// Takes `cost` units, with no margin and no pause.
    pub fn new(tiers: &'a [Tier], cost: u32) -> Self {
        Self { tiers, cost, dry_run: false, margin: Duration::ZERO, pause: Duration::ZERO }
    }
}

/// The answer to a [`Take`], told by the tier that matters most: the one with the least left if
/// the cost fits, and the slowest if not. Of equal tiers, the longer one is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Balance {
    /// Whether the key is not paused and every tier had room.
    pub fits: bool,
    /// The tier's position in [`Take::tiers`].
    pub tier: usize,
    /// The units that the tier has left. None are left during a pause.
    pub remaining: u32,
    /// How long until the cost fits. If it did, how long until the tier next gains room.
    pub wait: Duration,
}
