use super::routes::specificity;
use crate::event::{Event, Label};
use crate::store::Presence;

/// What the other live workers can handle. In a rolling deploy, this is how old code knows to
/// leave an event to the new.
#[derive(Default)]
pub(super) struct Peers {
    /// Routes that others have and this worker has not. Empty when all run the same code.
    foreign: Vec<(Label, Label)>,
    /// The routes of workers that started after this one.
    newer: Vec<(Label, Label)>,
}

impl Peers {
    /// `live` is in order of starting.
    pub fn new(me: &Presence, live: &[Presence]) -> Self {
        let routes = |workers: &[Presence]| {
            let mut routes: Vec<_> = workers.iter().flat_map(|w| w.routes.clone()).collect();
            routes.sort();
            routes.dedup();
            routes
        };
        let after_me = live.iter().position(|w| w.id == me.id).map_or(0, |place| place + 1);
        let mut foreign = routes(live);
        foreign.retain(|route| !me.routes.contains(route));
        Self { foreign, newer: routes(&live[after_me..]) }
    }

    /// Whether another worker has a handler meant for this event, where this one has only a
    /// route of specificity `own`, or none.
    pub fn know_better(&self, event: &Event, own: Option<usize>) -> bool {
        best(&self.foreign, event).is_some_and(|theirs| Some(theirs) >= own)
    }

    /// Whether a worker that may run newer code has a handler for this event.
    pub fn may_be_newer(&self, event: &Event) -> bool {
        best(&self.newer, event).is_some()
    }
}

fn best(routes: &[(Label, Label)], event: &Event) -> Option<usize> {
    let of_source = routes.iter().filter(|(source, _)| *source == event.source);
    of_source.filter_map(|(_, pattern)| specificity(pattern, event)).max()
}
