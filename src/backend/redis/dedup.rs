use std::sync::LazyLock;

use async_trait::async_trait;
use bytes::Bytes;
use redis::{FromRedisValue, Script};

use super::{Redis, Risk, risk};
use crate::clock::{Clock, Clocked, from_micros, micros};
use crate::store::{Claim, DedupStore, Release, Run, Standing, StoreError, StoreResult};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("dedup.lua")));

/// The standing's name, the idempotency key, the microseconds in doubt, and the outcome.
type StandingReply = (String, Option<String>, Option<i64>, Option<Vec<u8>>);

/// A [`DedupStore`] on a server that has passed the checks of [`Redis::dedup_store`].
#[derive(Clone, Debug)]
pub struct RedisDedup(Redis);

impl Redis {
    /// A store for dedup records, unless the server's settings carry a [`Risk`] of losing them.
    /// The error names each such setting.
    pub async fn dedup_store(&self) -> StoreResult<RedisDedup> {
        self.dedup_store_accepting(&[]).await
    }

    /// As [`dedup_store`](Self::dedup_store), but puts up with these risks.
    pub async fn dedup_store_accepting(&self, risks: &[Risk]) -> StoreResult<RedisDedup> {
        risk::check(&self.connection, risks).await?;
        Ok(RedisDedup(self.clone()))
    }
}

impl RedisDedup {
    async fn step<T: FromRedisValue>(
        &self,
        step: &str,
        claim: &Claim,
        more: &[&[u8]],
    ) -> StoreResult<T> {
        let Redis { connection, prefix, clock, .. } = &self.0;
        let mut call = SCRIPT.key(format!("{prefix}dedup:{}", claim.key.as_str()));
        call.arg(step)
            .arg(rand::random::<u64>())
            .arg(clock.offset_micros())
            .arg(claim.holder)
            .arg(micros(claim.lease))
            .arg(claim.keep_for.map_or_else(String::new, |time| micros(time).to_string()))
            .arg(more);
        connection.run(&call).await.map_err(StoreError::new)
    }
}

#[async_trait]
impl DedupStore for RedisDedup {
    async fn acquire(&self, claim: &Claim) -> StoreResult<Standing> {
        let generation = format!("{:020}", claim.generation.abs_diff(i64::MIN));
        let more = [&claim.fingerprint, generation.as_bytes(), claim.idempotency_key.as_bytes()];
        let (standing, key, doubt, outcome): StandingReply =
            self.step("acquire", claim, &more).await?;
        match (standing.as_str(), key, outcome.map(Bytes::from)) {
            ("acquired", Some(key), previous) => {
                Ok(Standing::Acquired(Run { key, in_doubt_for: doubt.map(from_micros), previous }))
            }
            ("done", _, Some(outcome)) => Ok(Standing::Done(outcome)),
            ("running", ..) => Ok(Standing::Running),
            ("conflict", ..) => Ok(Standing::Conflict),
            _ => Err(StoreError::new(format!("the dedup record of {} is damaged", claim.key))),
        }
    }

    async fn renew(&self, claim: &Claim) -> StoreResult<bool> {
        self.step("renew", claim, &[]).await
    }

    async fn complete(&self, claim: &Claim, run: &Run, outcome: Bytes) -> StoreResult<bool> {
        self.step("complete", claim, &[run.key.as_bytes(), &outcome]).await
    }

    async fn release(&self, claim: &Claim, release: Release) -> StoreResult<()> {
        let step = match release {
            Release::NotDone => "open",
            Release::InDoubt => "doubt",
            Release::Forget => "forget",
        };
        self.step(step, claim, &[]).await
    }
}

impl Clocked for RedisDedup {
    fn clock(&self) -> &Clock {
        self.0.clock()
    }
}
