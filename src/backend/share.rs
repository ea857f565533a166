use crate::store::Demand;

/// A claim's part for one tenant of one source.
pub(super) struct Share<T> {
    /// The source's place in the demand.
    pub source: usize,
    pub tenant: T,
    pub events: usize,
}

/// Divides a demand evenly among the sources that have work, and each source's part among its
/// tenants. `tenants` has, for each source of the demand, those with work in the order of turns.
pub(super) fn shares<T>(demand: &Demand, tenants: Vec<Vec<T>>) -> Vec<Share<T>> {
    let mut sources_left = tenants.iter().filter(|tenants| !tenants.is_empty()).count();
    let mut events_left = demand.events;
    let mut shares = Vec::new();
    for (source, (quota, tenants)) in demand.sources.iter().zip(tenants).enumerate() {
        if tenants.is_empty() {
            continue;
        }
        let mut part = events_left.div_ceil(sources_left).min(quota.events);
        events_left -= part;
        sources_left -= 1;
        for (tenants_left, tenant) in (1..=tenants.len()).rev().zip(tenants) {
            let events = part.div_ceil(tenants_left);
            part -= events;
            if events > 0 {
                shares.push(Share { source, tenant, events });
            }
        }
    }
    shares
}
