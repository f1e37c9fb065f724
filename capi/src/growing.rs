//! Reads the structs that grow from release to release, as a caller of any release passes them.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use narrowcast::abi::{Args, Status};

use crate::failure::{Failure, Result};

/// # Safety
///
/// The struct starts with its size, as a `usize`, and its fields are integers and raw pointers.
pub(crate) unsafe trait Growing {
    /// The struct's size in the first release.
    const LEAST_SIZE: usize;
}

// SAFETY: see its fields.
unsafe impl Growing for Args {
    const LEAST_SIZE: usize = Self::FIRST_SIZE;
}

/// Fields that the caller lacks are zero. `pointer` is null, or points to as many bytes as its `size` says.
pub(crate) unsafe fn read<T: Growing>(pointer: *const T, name: &str) -> Result<T> {
    if pointer.is_null() {
        return Err(Failure::null(name));
    }
    // SAFETY: every version of the struct has its first field.
    let size = unsafe { pointer.cast::<usize>().read_unaligned() };
    let least = T::LEAST_SIZE;
    let most = Args::MAX_SIZE;
    if !(least..=most).contains(&size) {
        let message = format!("`{name}->size` is {size}, but must be from {least} to {most}");
        return Err(Failure::new(Status::ArgsSize, message));
    }
    let known = size.min(size_of::<T>());
    // SAFETY: these are the last of the caller's bytes.
    let unknown = unsafe { slice::from_raw_parts(pointer.cast::<u8>().add(known), size - known) };
    // To ignore a later release's field would give other bytes than the caller asked for.
    if unknown.iter().any(|&byte| byte != 0) {
        let message =
            format!("`{name}` sets a field that this version of narrowcast does not have");
        return Err(Failure::new(Status::ArgsSize, message));
    }
    let mut copy = MaybeUninit::<T>::zeroed();
    // SAFETY: both have so many bytes, and any bytes are valid for the fields.
    unsafe {
        ptr::copy_nonoverlapping(pointer.cast::<u8>(), copy.as_mut_ptr().cast(), known);
        Ok(copy.assume_init())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::guard;

    const WORD: usize = size_of::<usize>();

    /// A struct that had two fields in its first release, and now has three.
    // SAFETY: it is integers.
    unsafe impl Growing for [usize; 3] {
        const LEAST_SIZE: usize = 2 * WORD;
    }

    #[test]
    fn a_caller_of_any_release_is_read_unless_it_sets_an_unknown_field() {
        // SAFETY: each size that is in range is within the words.
        let read =
            |words: [usize; 5]| guard(|| unsafe { read::<[usize; 3]>(words.as_ptr().cast(), "s") });
        assert_eq!(read([2 * WORD, 7, 8, 9, 9]), Ok([2 * WORD, 7, 0]));
        assert_eq!(read([3 * WORD, 7, 8, 9, 9]), Ok([3 * WORD, 7, 8]));
        assert_eq!(read([4 * WORD, 7, 8, 0, 9]), Ok([4 * WORD, 7, 8]));
        assert_eq!(
            read([5 * WORD, 7, 8, 0, 1 << (usize::BITS - 1)]),
            Err(Status::ArgsSize)
        );
        for size in [0, 2 * WORD - 1, Args::MAX_SIZE + 1, usize::MAX] {
            assert_eq!(read([size, 0, 0, 0, 0]), Err(Status::ArgsSize));
        }
    }
}
