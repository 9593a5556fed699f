//! Values that are written as text: in config, on the command line and in documents.

use arrayvec::ArrayString;
use std::{convert::Infallible, fmt, str::FromStr};

/// Stores a type as the text of its `Display` and `FromStr`. Any JSON after it is added to its schema.
macro_rules! serde_as_text {
    ($type:ty $(, $($schema:tt)+)?) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string" $(, $($schema)+)?})
            }
        }
    };
}

/// An enum written as one of a few words, read without regard to case, spaces, or `-` for `_`.
/// A last variant after `;` takes any other word, so that a newer Stoker's is passed on as it came.
macro_rules! keywords {
    ($(#[$meta:meta])* $name:ident {
        $($(#[$each:meta])* $variant:ident = $word:literal),+ $(,)?
        $(; $(#[$about:meta])* $other:ident)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($(#[$each])* $variant,)+ $($(#[$about])* $other($crate::base::Word))? }

        impl $name {
            #[allow(dead_code)]
            pub const KNOWN: &[Self] = &[$(Self::$variant),+];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self {
                    $(Self::$variant => f.pad($word),)+
                    $(Self::$other(word) => word.fmt(f),)?
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::base::Error;

            fn from_str(text: &str) -> $crate::base::Result<Self> {
                let typed = text.trim().replace(['-', '_'], "");
                $(if typed.eq_ignore_ascii_case(&$word.replace('_', "")) { return Ok(Self::$variant); })+
                None$(.or(text.parse().ok().map(Self::$other)))?
                    .ok_or_else(|| error!(BadArguments, "{text:?} is not one of: {}", [$($word),+].join(", ")))
            }
        }

        keywords!(@serde $name [$($word),+] $($other)?);
    };
    (@serde $name:ident $words:tt) => { serde_as_text!($name, "enum": $words); };
    (@serde $name:ident $words:tt $other:ident) => { serde_as_text!($name, "examples": $words); };
}

/// A keyword that this version does not know. It is cut short, and is safe in a terminal, a page or a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Word(ArrayString<40>);

impl FromStr for Word {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let mut word = ArrayString::new();
        for c in text.chars().take(word.capacity()) {
            word.push(if c.is_ascii_alphanumeric() || "_-+.".contains(c) { c } else { '?' });
        }
        Ok(Self(word))
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Word);
