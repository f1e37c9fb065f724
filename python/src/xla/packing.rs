//! XLA's arrays of 2-bit and 4-bit types, which kernels see with a byte for each code.
//!
//! On the CPU such an array is one little-endian stream of bits. Unlike the library's dense
//! packing, it does not start each row on a byte, and it holds for the codes of tiles too. XLA's own
//! conversion to these types takes many times as long as a kernel.

/// A width under 8 bits.
#[derive(Clone, Copy)]
pub enum Packed {
    Pairs,
    Quads,
}

impl Packed {
    pub fn of_bits(bits: usize) -> Option<Self> {
        match bits {
            4 => Some(Self::Pairs),
            2 => Some(Self::Quads),
            _ => None,
        }
    }

    /// `codes` has room for every code of `packed`, the last byte's spare ones included.
    pub fn unpack(self, packed: &[u8], codes: &mut [u8]) {
        match self {
            Self::Pairs => unpack::<2>(packed, codes),
            Self::Quads => unpack::<4>(packed, codes),
        }
    }

    /// The reverse of [`unpack`](Self::unpack). The codes have no bits beyond their width.
    pub fn pack(self, codes: &[u8], packed: &mut [u8]) {
        // Shifts of a whole word become vector code, which those of single bytes do not.
        match self {
            Self::Pairs => pack(codes, packed, |pair| {
                let word = u16::from_le_bytes(pair);
                (word | word >> 4) as u8
            }),
            Self::Quads => pack(codes, packed, |quad| {
                let word = u32::from_le_bytes(quad);
                (word | word >> 6 | word >> 12 | word >> 18) as u8
            }),
        }
    }
}

fn unpack<const PER_BYTE: usize>(packed: &[u8], codes: &mut [u8]) {
    let bits = 8 / PER_BYTE;
    for (byte, codes) in packed.iter().zip(codes.as_chunks_mut::<PER_BYTE>().0) {
        *codes = std::array::from_fn(|at| (byte >> (at * bits)) % (1 << bits));
    }
}

fn pack<const PER_BYTE: usize>(
    codes: &[u8],
    packed: &mut [u8],
    squeeze: impl Fn([u8; PER_BYTE]) -> u8,
) {
    for (byte, &codes) in packed.iter_mut().zip(codes.as_chunks().0) {
        *byte = squeeze(codes);
    }
}
