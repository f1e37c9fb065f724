//! Turns errors and panics into a status for the caller, and a message for its thread.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{self, AssertUnwindSafe};

use narrowcast::Error;
use narrowcast::abi::Status;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

thread_local! {
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
}

pub(crate) struct Failure {
    status: Status,
    message: String,
}

impl Failure {
    pub fn new(status: Status, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }

    pub fn null(name: &str) -> Self {
        Self::new(Status::NullPointer, format!("`{name}` is null"))
    }

    fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text
            .or_else(|| payload.downcast_ref::<&str>().copied())
            .unwrap_or("no message");
        Self::new(Status::Internal, format!("narrowcast panicked: {text}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Recipe(_) => Status::Recipe,
            Error::Unavailable { .. } | Error::NeedsMlir(_) => Status::Unavailable,
            Error::TooComplex(_) | Error::Compile(_) | Error::Choice(_) => Status::Compile,
            Error::TooLarge(_) | Error::GpuLimit(_) => Status::TooLarge,
            Error::ShortStride { .. } => Status::ShortStride,
            Error::PartialBlock { .. } => Status::PartialBlock,
            Error::Groups(_) => Status::Groups,
            Error::Device(_) => Status::Device,
            // This crate works out the types and lengths that the others are about.
            _ => Status::Internal,
        };
        Self::new(status, error.to_string())
    }
}

/// Runs the body of an exported function. Handles never change, so a panic leaves none broken.
pub(crate) fn guard<T>(call: impl FnOnce() -> Result<T>) -> Result<T, Status> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    outcome
        .unwrap_or_else(|payload| Err(Failure::of_panic(payload)))
        .map_err(|Failure { status, message }| {
            let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
            // An exit handler may call after the thread's storage is gone.
            _ = LAST_MESSAGE.try_with(|last| last.replace(message));
            status
        })
}

pub(crate) fn last_message() -> *const c_char {
    LAST_MESSAGE
        .try_with(|last| last.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}
