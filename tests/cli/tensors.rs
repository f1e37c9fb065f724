//! Safetensors files as plain values.

use std::collections::{BTreeMap, HashMap};
use std::fs;

use narrowcast::Element;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::support::Sandbox;

#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub data: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TensorFile {
    pub tensors: BTreeMap<String, Stored>,
    pub metadata: HashMap<String, String>,
}

impl TensorFile {
    pub fn with_bytes(mut self, name: &str, dtype: Dtype, shape: &[usize], data: &[u8]) -> Self {
        self.tensors.insert(
            name.to_owned(),
            Stored {
                dtype,
                shape: shape.to_vec(),
                data: data.to_vec(),
            },
        );
        self
    }

    pub fn with<T: Element>(self, name: &str, shape: &[usize], values: &[T]) -> Self {
        let dtype = serde_json::from_value(T::DTYPE.name().to_uppercase().into()).unwrap();
        self.with_bytes(name, dtype, shape, bytemuck::cast_slice(values))
    }

    /// One f32 tensor `w` of shape `[4, 64]`.
    pub fn small() -> Self {
        Self::default().with("w", &[4, 64], &ramp(256))
    }

    pub fn bytes(&self) -> Vec<u8> {
        let views = self
            .tensors
            .iter()
            .map(|(name, Stored { dtype, shape, data })| {
                (name, TensorView::new(*dtype, shape.clone(), data).unwrap())
            });
        safetensors::serialize(
            views,
            (!self.metadata.is_empty()).then(|| self.metadata.clone()),
        )
        .unwrap()
    }

    pub fn load(sandbox: &Sandbox, name: &str) -> Self {
        let bytes = fs::read(sandbox.path(name)).unwrap();
        let metadata = SafeTensors::read_metadata(&bytes)
            .unwrap()
            .1
            .metadata()
            .clone()
            .unwrap_or_default();
        let tensors = SafeTensors::deserialize(&bytes)
            .unwrap()
            .tensors()
            .into_iter();
        tensors.fold(
            Self {
                metadata,
                ..Self::default()
            },
            |file, (name, view)| file.with_bytes(&name, view.dtype(), view.shape(), view.data()),
        )
    }

    /// A line for each tensor: its name, type and shape.
    pub fn listing(&self) -> Vec<String> {
        self.tensors
            .iter()
            .map(|(name, tensor)| format!("{name} {} {:?}", tensor.dtype, tensor.shape))
            .collect()
    }

    /// A sandbox that holds this file as `in`.
    pub fn in_sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.write("in", self.bytes());
        sandbox
    }
}

/// The start of a file: this text, after its length.
pub fn with_header(header: &str) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
}

/// Varied values that are the same on every machine.
pub fn ramp(count: usize) -> Vec<f32> {
    (0..count)
        .map(|index| (index * 37 % 101) as f32 / 16.0 - 3.0)
        .collect()
}
