//! The recipe language: what it accepts, what that means, and how it refuses the rest.

mod accuracy;
mod builder;
mod calls;
mod expansion;
mod fields;
mod formats;
mod functions;
mod fusion;
mod limits;
mod loops;
mod messages;
mod printing;
mod programs;
mod scopes;
mod settings;
mod spelling;
mod support;
mod warnings;
