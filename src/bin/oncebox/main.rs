//! The `oncebox` command.

mod delivery;
mod hints;
mod operate;
mod providers;
mod send;
mod verify;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use oncebox::BoxError;

/// Debug a webhook integration, and operate its inbox.
#[derive(Parser)]
#[command(name = "oncebox", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: operate::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Check a captured request. Exits 0 for accept or handshake, 1 for reject, 2 for misuse
    Verify(verify::Args),
    /// Sign a body as a provider would and post it. Exits 0 for a 2xx, 1 otherwise, 2 for misuse
    Send(send::Args),
    /// List the known providers
    Providers,
    #[command(flatten)]
    Operate(Box<operate::Command>),
}

/// The exit status that clap gives to bad arguments.
const MISUSE: u8 = 2;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    let ended = match command {
        Command::Verify(args) => verify::run(args).await,
        Command::Send(args) => send::run(args).await,
        Command::Providers => providers::run(),
        Command::Operate(command) => operate::run(*command, options).await,
    };
    ended.unwrap_or_else(|error| {
        report(&*error);
        ExitCode::from(MISUSE)
    })
}

/// Prints an error with its causes.
fn report(error: &dyn std::error::Error) {
    let chain = std::iter::successors(Some(error), |error| error.source());
    eprintln!("error: {}", chain.map(ToString::to_string).collect::<Vec<_>>().join(": "));
}

/// Prints a line. A reader that has left, as `head` does, is no error.
fn print(line: impl std::fmt::Display) -> Result<(), BoxError> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
