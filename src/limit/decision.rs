use std::fmt;
use std::time::Duration;

use super::Tier;

/// Who asks a [`Limiter`](super::Limiter), and for how much. A key by itself converts into one.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Request<'a> {
    /// Whose limits apply. It is often a secret, so `Debug` leaves it out.
    pub key: &'a str,
    /// How many units it takes from each tier.
    pub cost: u32,
    /// What it is for, such as `POST /charges`. Only the hook reads this.
    pub endpoint: &'a str,
}

impl<'a> Request<'a> {
    /// A request that costs one unit.
    pub fn new(key: &'a str) -> Self {
        Self { key, cost: 1, endpoint: "" }
    }

    /// Sets the cost. Zero asks how much is left.
    #[must_use]
    pub fn cost(self, cost: u32) -> Self {
        Self { cost, ..self }
    }

    /// Names the endpoint, for the [hook](super::Builder::on_decision).
    #[must_use]
    pub fn endpoint(self, endpoint: &'a str) -> Self {
        Self { endpoint, ..self }
    }
}

impl<'a, K: AsRef<str> + ?Sized> From<&'a K> for Request<'a> {
    fn from(key: &'a K) -> Self {
        Self::new(key.as_ref())
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("cost", &self.cost)
            .field("endpoint", &self.endpoint)
            .finish_non_exhaustive()
    }
}

/// A [`Limiter`](super::Limiter)'s answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the request may have been refused"]
#[non_exhaustive]
pub struct Decision {
    /// Why the request was refused, if it was.
    pub refused: Option<Reason>,
    /// The tier with the least left, or after a refusal the one with the longest wait.
    pub tier: Tier,
    /// The units that this tier has left.
    pub remaining: u32,
    /// How long until this tier gains room, or after a refusal until the request would fit.
    pub reset: Duration,
}

impl Decision {
    /// Whether the request may go ahead. If so, its cost has been taken.
    pub fn is_allowed(&self) -> bool {
        self.refused.is_none()
    }

    /// The refusal, if this is one.
    pub fn refusal(&self) -> Option<Refusal> {
        self.refused.map(|reason| Refusal { reason, retry_after: self.reset })
    }
}

/// A request was refused, and nothing was taken for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Refusal {
    /// Why.
    pub reason: Reason,
    /// Asking again any sooner is of no use.
    pub retry_after: Duration,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason {
            Reason::Limited => write!(f, "rate limited for another {:.1?}", self.retry_after),
            Reason::TooCostly => {
                f.write_str("the request costs more than its rate limit ever allows")
            }
            Reason::StoreDown => f.write_str("the rate limiter's store cannot be reached"),
        }
    }
}

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// A tier is full, or the key is paused.
    Limited,
    /// The cost is above a tier's limit, so only raising the limit helps.
    TooCostly,
    /// The store is down, and the policy is [`Outage::Refuse`](super::Outage::Refuse).
    StoreDown,
}
