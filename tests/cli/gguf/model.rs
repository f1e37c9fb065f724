//! Writes small GGUF models and imatrices. Their bytes are fixed, since the checksums in
//! `tests/golden/gguf` follow from them.

use narrowcast::{bf16, f16};

pub const F32: u32 = 0;
pub const F16: u32 = 1;
pub const BF16: u32 = 30;

#[derive(Clone)]
pub struct Tensor {
    pub name: String,
    /// The length of a row comes first.
    pub sizes: Vec<u64>,
    pub kind: u32,
    pub data: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Gguf {
    /// Each name, with its type's number and its value.
    pub keys: Vec<(String, Vec<u8>)>,
    pub tensors: Vec<Tensor>,
    pub alignment: Option<usize>,
}

pub fn string(text: impl AsRef<[u8]>) -> Vec<u8> {
    let text = text.as_ref();
    [&(text.len() as u64).to_le_bytes(), text].concat()
}

/// Values of a roughly Gaussian kind that follow from a name.
pub fn values(name: &str, count: u64) -> impl Iterator<Item = f32> + use<> {
    let mut state = crc32fast::hash(name.as_bytes());
    (0..count).map(move |_| {
        let mut draw = || {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 16) as i32 - (1 << 15)
        };
        (draw() + draw() + draw()) as f32 / 300_000.0
    })
}

pub fn encode(kind: u32, values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    let bytes = |value| match kind {
        F16 => f16::from_f32(value).to_le_bytes().to_vec(),
        BF16 => bf16::from_f32(value).to_le_bytes().to_vec(),
        _ => value.to_le_bytes().to_vec(),
    };
    values.into_iter().flat_map(bytes).collect()
}

impl Gguf {
    /// The keys without which llama.cpp loads no model, and no tensors.
    pub fn of(architecture: &str, layers: u32, [heads, key_heads]: [u32; 2]) -> Self {
        let own = |key: &str| format!("{architecture}.{key}");
        Self::default()
            .key("general.architecture", 8, string(architecture))
            .number("general.file_type", 1)
            .number(&own("context_length"), 64)
            .number(&own("embedding_length"), 256)
            .number(&own("block_count"), layers)
            .number(&own("attention.head_count"), heads)
            .number(&own("attention.head_count_kv"), key_heads)
            .key(
                &own("attention.layer_norm_epsilon"),
                6,
                1e-5_f32.to_le_bytes(),
            )
            .key(
                &own("attention.layer_norm_rms_epsilon"),
                6,
                1e-5_f32.to_le_bytes(),
            )
    }

    /// A tied llama of two layers.
    pub fn small() -> Self {
        let names = ["attn_v", "ffn_down"];
        let model = Self::of("llama", 2, [8, 8]).tensor("token_embd.weight", &[256, 3], F16);
        model
            .tensor("output_norm.weight", &[256], F32)
            .layers(2, &names, &[256, 2], F16)
    }

    pub fn key(mut self, name: &str, kind: u32, value: impl AsRef<[u8]>) -> Self {
        let value = [&kind.to_le_bytes(), value.as_ref()].concat();
        self.keys.push((name.to_owned(), value));
        self
    }

    pub fn number(self, name: &str, number: u32) -> Self {
        self.key(name, 4, number.to_le_bytes())
    }

    pub fn array(self, name: &str, kind: u32, items: &[Vec<u8>]) -> Self {
        let count = (items.len() as u64).to_le_bytes();
        self.key(
            name,
            9,
            [&kind.to_le_bytes()[..], &count, &items.concat()].concat(),
        )
    }

    pub fn tensor(self, name: &str, sizes: &[u64], kind: u32) -> Self {
        self.raw(
            name,
            sizes,
            kind,
            encode(kind, values(name, sizes.iter().product())),
        )
    }

    pub fn raw(mut self, name: &str, sizes: &[u64], kind: u32, data: Vec<u8>) -> Self {
        self.tensors.push(Tensor {
            name: name.to_owned(),
            sizes: sizes.to_vec(),
            kind,
            data,
        });
        self
    }

    /// Adds these weights to each layer, the last layer first.
    pub fn layers(mut self, count: u32, names: &[&str], sizes: &[u64], kind: u32) -> Self {
        for name in names {
            for layer in (0..count).rev() {
                self = self.tensor(&format!("blk.{layer}.{name}.weight"), sizes, kind);
            }
        }
        self
    }

    /// For each weight of a layer: its name, its columns and experts, and positive sums.
    fn sums(&self) -> impl Iterator<Item = (&str, [u64; 2], Vec<u8>)> {
        let weights = self
            .tensors
            .iter()
            .filter(|own| own.name.starts_with("blk.") && own.sizes.len() > 1);
        weights.map(|own| {
            let sizes = [own.sizes[0], own.sizes.get(2).copied().unwrap_or(1)];
            let sums = values(&own.name[1..], sizes[0] * sizes[1]).map(|value| 1e4 * value * value);
            (&*own.name, sizes, encode(F32, sums))
        })
    }

    /// An imatrix in which no token has reached any second expert.
    pub fn imatrix(&self) -> Self {
        let mut imatrix = Self::default()
            .key("general.type", 8, string("imatrix"))
            .array(
                "imatrix.datasets",
                8,
                &[string("first.txt"), string("second.txt")],
            )
            .number("imatrix.chunk_count", 3)
            .number("imatrix.chunk_size", 512);
        for (name, sizes @ [_, experts], sums) in self.sums() {
            let counts = (0..experts).map(|expert| {
                if expert == 1 {
                    0.0
                } else {
                    700.0 + expert as f32
                }
            });
            imatrix = imatrix.raw(&format!("{name}.in_sum2"), &sizes, F32, sums);
            imatrix = imatrix.raw(
                &format!("{name}.counts"),
                &[1, experts],
                F32,
                encode(F32, counts),
            );
        }
        imatrix
    }

    /// An imatrix in the older format.
    pub fn imatrix_dat(&self) -> Vec<u8> {
        let word = |number: usize| (number as u32).to_le_bytes();
        let mut bytes = word(self.sums().count()).to_vec();
        for (name, _, sums) in self.sums() {
            bytes.extend(
                [
                    &word(name.len()),
                    name.as_bytes(),
                    &word(7),
                    &word(sums.len() / 4),
                    &sums,
                ]
                .concat(),
            );
        }
        [&bytes, &word(7)[..], &word(8), b"text.txt"].concat()
    }

    /// The files of a model that is split into so many, as llama-gguf-split writes them.
    pub fn split(&self, stem: &str, count: u16) -> Vec<(String, Self)> {
        let pieces = self
            .tensors
            .chunks(self.tensors.len().div_ceil(count.into()));
        let shard = |(tensors, number): (&[Tensor], u16)| {
            let own = Self {
                keys: if number == 0 {
                    self.keys.clone()
                } else {
                    Vec::new()
                },
                tensors: tensors.to_vec(),
                alignment: None,
            };
            let own = own.key("split.no", 2, number.to_le_bytes()).key(
                "split.count",
                2,
                count.to_le_bytes(),
            );
            let own = own.key(
                "split.tensors.count",
                5,
                (self.tensors.len() as u32).to_le_bytes(),
            );
            (format!("{stem}-{:05}-of-{count:05}.gguf", number + 1), own)
        };
        pieces.zip(0..).map(shard).collect()
    }

    pub fn bytes(&self) -> Vec<u8> {
        let alignment = self.alignment.unwrap_or(32);
        let counts =
            [self.tensors.len(), self.keys.len()].map(|count| (count as u64).to_le_bytes());
        let mut header = [&b"GGUF\x03\0\0\0"[..], &counts.concat()].concat();
        for (name, value) in &self.keys {
            header.extend(string(name));
            header.extend(value);
        }
        let mut data = Vec::new();
        for tensor in &self.tensors {
            header.extend(string(&tensor.name));
            header.extend((tensor.sizes.len() as u32).to_le_bytes());
            header.extend(tensor.sizes.iter().flat_map(|size| size.to_le_bytes()));
            header.extend(tensor.kind.to_le_bytes());
            header.extend((data.len() as u64).to_le_bytes());
            data.extend(&tensor.data);
            data.resize(data.len().next_multiple_of(alignment), 0);
        }
        header.resize(header.len().next_multiple_of(alignment), 0);
        [header, data].concat()
    }
}
