//! Reads a file of golden vectors, and keeps track of which results were compared.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::path::Path;

use half::{bf16, f16};
use safetensors::{Dtype, SafeTensors};

/// The Rust type of a column.
pub trait Entry: Copy + Debug {
    const STORED_AS: Dtype;

    fn read(bytes: &[u8]) -> Self;
    fn bytes(self) -> Vec<u8>;
}

macro_rules! entries {
    ($($type:ty => $dtype:ident),*) => {$(
        impl Entry for $type {
            const STORED_AS: Dtype = Dtype::$dtype;

            fn read(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().unwrap())
            }

            fn bytes(self) -> Vec<u8> {
                self.to_le_bytes().to_vec()
            }
        }
    )*};
}

entries!(f64 => F64, f32 => F32, bf16 => U16, f16 => U16);
entries!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, i8 => I8, i16 => I16, i32 => I32, i64 => I64);

impl Entry for bool {
    const STORED_AS: Dtype = Dtype::BOOL;

    fn read(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }

    fn bytes(self) -> Vec<u8> {
        vec![self.into()]
    }
}

pub struct Golden {
    columns: BTreeMap<String, (Dtype, Vec<u8>)>,
    compared: RefCell<BTreeSet<String>>,
}

impl Golden {
    pub fn open(path: &Path) -> Self {
        let bytes = std::fs::read(path).unwrap();
        let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
        let columns = tensors
            .into_iter()
            .map(|(key, view)| (key, (view.dtype(), view.data().to_vec())));
        Self {
            columns: columns.collect(),
            compared: RefCell::default(),
        }
    }

    /// The entries of `group.name`. Pairs are flattened.
    pub fn column<T: Entry>(&self, group: &str, name: &str) -> Vec<T> {
        let key = format!("{group}.{name}");
        let (dtype, bytes) = self
            .columns
            .get(&key)
            .unwrap_or_else(|| panic!("no column {key}"));
        assert_eq!(*dtype, T::STORED_AS, "the type of {key}");
        bytes.chunks(size_of::<T>()).map(T::read).collect()
    }

    /// Compares `results` with the bits of `group.correct`.
    pub fn check<T: Entry>(&self, group: &str, results: impl IntoIterator<Item = T>) {
        let results = Vec::from_iter(results);
        let correct = self.column::<T>(group, "correct");
        assert_eq!(results.len(), correct.len(), "the length of {group}");
        for (index, (result, correct)) in results.into_iter().zip(correct).enumerate() {
            assert_eq!(
                result.bytes(),
                correct.bytes(),
                "{group}[{index}] is {result:?}, not {correct:?}"
            );
        }
        self.compared
            .borrow_mut()
            .insert(format!("{group}.correct"));
    }

    /// The keys of the results that [`check`](Self::check) has not seen.
    pub fn unchecked(&self) -> Vec<&String> {
        let compared = self.compared.borrow();
        self.columns
            .keys()
            .filter(|key| key.ends_with(".correct") && !compared.contains(*key))
            .collect()
    }
}
