//! Verifiers, through the library and through the command.

mod command;
mod content;
mod properties;
mod schemes;
mod secrets;
mod support;
mod vectors;
