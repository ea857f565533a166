use std::sync::Arc;

use super::fixtures::*;
use crate::event::{Delivery, Event};
use crate::store::Queue;

super::cases!(Queue:
    a_flooded_source_does_not_bury_another,
    a_flooded_tenant_does_not_bury_another,
    a_flooded_key_does_not_bury_another,
    tenants_take_turns,
);

/// Buries `lone` in the middle of a flood, and expects it in the first claim.
async fn surfaces(queue: &impl Queue, flood: impl Fn(Event) -> Event, lone: Event) {
    let delivery = Arc::new(Delivery::new("flood"));
    let wave = |first: usize| {
        let events = (first..first + 500).map(|id| flood(event(&id.to_string())));
        events.map(|event| Event { delivery: delivery.clone(), ..event }).collect()
    };
    queue.enqueue(wave(0)).await.unwrap();
    put(queue, lone).await;
    queue.enqueue(wave(500)).await.unwrap();
    let jobs = queue.claim(&demand(&["shop", "bank"], 2)).await.unwrap();
    assert!(ids(&jobs).contains(&"lone"), "{:?}", ids(&jobs));
}

async fn a_flooded_source_does_not_bury_another(queue: &impl Queue) {
    let many_tenants = |event: Event| Event { tenant: event.id.clone(), ..event };
    surfaces(queue, many_tenants, of_source("bank", event("lone"))).await;
}

async fn a_flooded_tenant_does_not_bury_another(queue: &impl Queue) {
    surfaces(queue, |event| of_tenant("big", event), of_tenant("small", event("lone"))).await;
}

async fn a_flooded_key_does_not_bury_another(queue: &impl Queue) {
    let one_key = |event| Event { order: ordered("", "hot", 1).order, ..event };
    surfaces(queue, one_key, ordered("lone", "cold", 2)).await;
}

async fn tenants_take_turns(queue: &impl Queue) {
    for id in ["1", "2"] {
        put(queue, event(&format!("none {id}"))).await;
        for tenant in ["a", "a b", "b"] {
            put(queue, of_tenant(tenant, event(&format!("{tenant} {id}")))).await;
        }
    }
    let (mut demand, mut served) = (demand(&["shop"], 1), Vec::new());
    while let Some(job) = queue.claim(&demand).await.unwrap().pop() {
        demand.sources[0].after_tenant = job.event.tenant.clone();
        served.push(job);
    }
    assert_eq!(ids(&served), ["a 1", "a b 1", "b 1", "none 1", "a 2", "a b 2", "b 2", "none 2"]);
}
