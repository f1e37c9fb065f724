//! What the functions of source code take and give, in words that suit any language.

use narrowcast_ir::internal::lane;
use narrowcast_ir::internal::{Port, Scope};
use narrowcast_ir::{FloatFormat, Format};

use crate::loops::{ARRAY, Function, I32, I64, Type};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    /// An f32.
    Float,
    /// A code of this format, which is not f32, in the narrowest unsigned integer that holds it.
    Code(Format),
    /// An unsigned integer of this type.
    Unsigned(Type),
    /// A signed 32-bit integer, whose greatest gives a reduction.
    Key,
}

impl Kind {
    pub fn of(format: Format) -> Self {
        if format == Format::F32 {
            Self::Float
        } else {
            Self::Code(format)
        }
    }

    /// The type in a loop program.
    pub fn ty(&self) -> Type {
        match self {
            Self::Float | Self::Key => I32,
            Self::Code(format) => lane::Type::holding(format.bits()).into(),
            Self::Unsigned(ty) => *ty,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub name: String,
    pub kind: Kind,
    /// What shares one value.
    pub scope: Scope,
    /// The kernel's array that holds such values, if one does.
    pub port: Option<Port>,
}

impl Field {
    pub fn new(name: &str, kind: Kind, scope: Scope) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            scope,
            port: None,
        }
    }

    /// A size, a position or a seed.
    pub fn number(name: &str, scope: Scope) -> Self {
        Self::new(name, Kind::Unsigned(I64), scope)
    }
}

/// A struct in C, and a tuple in Triton.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub name: String,
    pub doc: String,
    pub fields: Vec<Field>,
}

/// A parameter or a result.
#[derive(Clone, Debug)]
pub(crate) enum Item {
    Value(Field),
    Array { entries: Field, is_written: bool },
    Record { name: String, record: Record },
}

impl Item {
    pub fn record(record: &Record) -> Self {
        Self::Record {
            name: record.name.clone(),
            record: record.clone(),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Value(field) | Self::Array { entries: field, .. } => &field.name,
            Self::Record { name, .. } => name,
        }
    }

    /// The item has one value of a loop program for each of these.
    pub fn fields(&self) -> &[Field] {
        match self {
            Self::Value(field) | Self::Array { entries: field, .. } => std::slice::from_ref(field),
            Self::Record { record, .. } => &record.fields,
        }
    }

    pub fn types(&self) -> Vec<Type> {
        match self {
            Self::Array { .. } => vec![ARRAY],
            _ => self.fields().iter().map(|field| field.kind.ty()).collect(),
        }
    }
}

/// What a function is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// What stands in for a chip's conversion of an f32 elsewhere.
    ToFormat(FloatFormat),
    FromFormat(FloatFormat),
    RowSum,
    Prepare,
    Rotate,
    /// The three functions of a summary of this scope.
    Start(Scope),
    Add(Scope),
    Merge(Scope),
    Scales(Scope),
    Encode,
    Decode,
    Block,
}

/// A function's outside. Its name lacks the kernel's.
#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub name: String,
    pub purpose: Purpose,
    pub doc: String,
    pub params: Vec<Item>,
    pub result: Option<Item>,
}

impl Head {
    pub fn new(name: impl Into<String>, purpose: Purpose, doc: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            purpose,
            doc: doc.into(),
            params: Vec::new(),
            result: None,
        }
    }

    pub fn takes(mut self, params: impl IntoIterator<Item = Item>) -> Self {
        self.params.extend(params);
        self
    }

    pub fn gives(self, result: Item) -> Self {
        Self {
            result: Some(result),
            ..self
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Routine {
    pub head: Head,
    pub body: Function,
}
