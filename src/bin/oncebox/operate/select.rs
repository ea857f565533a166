use oncebox::store::Serial;
use oncebox::{BoxError, Filter, Label, Status};

use super::Console;

/// The flags that select events.
#[derive(clap::Args)]
#[command(next_help_heading = "Which events")]
pub struct Selection {
    /// From this source
    #[arg(long, value_parser = label)]
    source: Option<Label>,
    /// Of this tenant
    #[arg(long, value_parser = label)]
    tenant: Option<Label>,
    /// Of this type
    #[arg(long = "type", value_name = "TYPE", value_parser = label)]
    kind: Option<Label>,
    /// With this id. May be repeated
    #[arg(long, value_parser = label)]
    id: Vec<Label>,
    /// With one of these numbers
    #[arg(long, value_delimiter = ',')]
    number: Vec<i64>,
    /// waiting, running, succeeded, ignored, unhandled, dead or discarded
    #[arg(long, alias = "state")]
    status: Option<Status>,
    /// In the same group of dead letters as the event with this number
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["source", "kind", "status"])]
    like: Option<i64>,
    /// Received at or after: 6h, 2027-01-02, "2027-01-02 14:30" or RFC 3339
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// Received before
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
    /// With a lower number than this, for the next page
    #[arg(long, value_name = "NUMBER")]
    before: Option<i64>,
}

/// An empty value is most likely a shell variable that was not set.
pub fn label(text: &str) -> Result<Label, &'static str> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(Label::new).ok_or("it is empty")
}

impl Selection {
    pub async fn filter(self, console: &Console) -> Result<Filter, BoxError> {
        let mut filter = Filter::all();
        (filter.source, filter.kind, filter.status) =
            (self.source, self.kind.map(Some), self.status);
        if let Some(number) = self.like {
            let one = Filter::all().serials([Serial(number)]);
            let group = console.operator.dead_groups(&one, 1).await?.pop();
            filter = group.ok_or(format!("event {number} is not a dead letter"))?.filter();
        } else if let Some(source) = &filter.source {
            console.operator.known_source(source).await?;
        }
        let time = |text: Option<String>| text.map(|text| console.read_time(&text)).transpose();
        (filter.since, filter.until) = (time(self.since)?, time(self.until)?);
        if let Some((since, until)) = filter.since.zip(filter.until).filter(|(a, b)| a >= b) {
            let (since, until) = (console.time(since), console.time(until));
            return Err(format!("--since ({since}) must be earlier than --until ({until})").into());
        }
        filter.tenant = self.tenant;
        filter.ids = Some(self.id).filter(|ids| !ids.is_empty());
        filter.serials =
            (!self.number.is_empty()).then(|| self.number.into_iter().map(Serial).collect());
        filter.before = self.before.map(Serial);
        Ok(filter)
    }
}
