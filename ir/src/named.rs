//! Enums whose variants have a name in recipe text or on the command line.

/// Limits that bound the search for a name's nearest match, and a message's length.
const MAX_QUOTED_BYTES: usize = 255;
const MAX_LISTED: usize = 64;

/// A name that is not among the choices.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {what} `{}`: {help}", crate::text::Escaped(name))]
pub struct UnknownName {
    what: &'static str,
    name: String,
    pub(crate) help: String,
}

impl UnknownName {
    #[doc(hidden)]
    pub fn new<'a>(
        what: &'static str,
        name: &str,
        choices: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let name = quoted(name);
        let choices = Vec::from_iter(choices);
        let help = match closest(name, &choices) {
            Some(choice) => format!("did you mean `{choice}`?"),
            None if choices.is_empty() => "there are none".to_owned(),
            None => return Self::listing(what, name, choices),
        };
        Self {
            what,
            name: name.to_owned(),
            help,
        }
    }

    /// Lists the choices, and suggests none.
    #[doc(hidden)]
    pub fn listing<'a>(
        what: &'static str,
        name: &str,
        choices: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let mut choices = choices.into_iter();
        let listed = Vec::from_iter(choices.by_ref().take(MAX_LISTED)).join(", ");
        let help = match choices.count() {
            0 => format!("the choices are {listed}"),
            more => format!("the choices are {listed} and {more} more"),
        };
        Self {
            what,
            name: quoted(name).to_owned(),
            help,
        }
    }

    pub(crate) fn is_near_miss(&self) -> bool {
        self.help.ends_with('?')
    }

    pub(crate) fn headline(&self) -> String {
        format!("unknown {} `{}`", self.what, self.name)
    }
}

fn quoted(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_QUOTED_BYTES)]
}

/// The first of the choices that are fewest edits away, or else the first that contains `name`.
fn closest<'a>(name: &str, choices: &[&'a str]) -> Option<&'a str> {
    let name = name.to_ascii_lowercase();
    let distance = |choice: &&str| strsim::osa_distance(&name, &choice.to_ascii_lowercase());
    let nearest = choices.iter().copied().min_by_key(distance);
    let typo = nearest.filter(|choice| distance(choice) <= (name.len() + 1) / 3);
    typo.or_else(|| {
        choices
            .iter()
            .copied()
            .find(|choice| name.len() >= 3 && choice.contains(&name))
    })
}

/// Defines an enum with `ALL`, `name`, `Display` and a `FromStr` that ignores letter case.
#[doc(hidden)]
#[macro_export]
macro_rules! named_enum {
    ($(#[$meta:meta])* $vis:vis enum $type:ident as $what:literal {
        $($(#[$variant_meta:meta])* $variant:ident = $name:literal,)*
    }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $(#[$meta])*
        $vis enum $type {
            $($(#[$variant_meta])* $variant,)*
        }

        impl $type {
            /// Every variant.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The name that `Display` prints and `FromStr` reads.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl ::std::fmt::Display for $type {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl ::std::str::FromStr for $type {
            type Err = $crate::UnknownName;

            fn from_str(name: &str) -> ::std::result::Result<Self, Self::Err> {
                let found = Self::ALL.iter().find(|variant| variant.name().eq_ignore_ascii_case(name));
                found.copied().ok_or_else(|| $crate::UnknownName::new($what, name, [$($name),*]))
            }
        }
    };
}
