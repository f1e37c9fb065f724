//! The recipe language: what it accepts, what that means, and how it refuses the rest.

mod accuracy;
mod builder;
mod fields;
mod functions;
mod fusion;
mod limits;
mod messages;
mod printing;
mod settings;
mod spelling;
mod support;
mod warnings;
