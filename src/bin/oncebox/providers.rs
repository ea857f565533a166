//! `oncebox providers`: lists the known providers.

use std::process::ExitCode;

use oncebox::{BoxError, providers};

use crate::print;

pub fn run() -> Result<ExitCode, BoxError> {
    let mut rows =
        vec![["PROVIDER", "SIGNATURE", "SETTINGS", "WINDOW", "DEDUP KEY"].map(String::from)];
    for name in providers::names() {
        let summary = providers::scheme(name)?.summary();
        let id = summary.id.replace('`', "");
        rows.push([name.into(), summary.algorithm, summary.settings, summary.window, id]);
    }
    let widths: [usize; 5] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    for row in &rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        print(cells.collect::<String>().trim_end())?;
    }
    Ok(ExitCode::SUCCESS)
}
