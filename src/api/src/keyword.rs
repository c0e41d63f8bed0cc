//! Values that are written as text: enums of keywords, which are read in any letter case, and the like.

use crate::Refusal;

/// Encodes a type as it prints, and decodes it as it parses.
macro_rules! as_text {
    ($($name:ident),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&smol_str::format_smolstr!("{self}"))
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                smol_str::SmolStr::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

macro_rules! keywords {
    ($(#[$meta:meta])* $case:literal $name:ident { $($variants:tt)* }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(strum::Display, strum::AsRefStr, strum::VariantArray)]
        $(#[$meta])*
        #[strum(serialize_all = $case)]
        pub enum $name { $($variants)* }

        impl std::str::FromStr for $name {
            type Err = $crate::Refusal;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $crate::keyword::parse(text)
            }
        }

        $crate::keyword::as_text!($name);

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let names: Vec<_> = <Self as strum::VariantArray>::VARIANTS.iter().map(Self::as_ref).collect();
                schemars::json_schema!({ "type": "string", "enum": names })
            }
        }
    };
}

pub(crate) use as_text;
pub(crate) use keywords;

pub(crate) fn parse<T: strum::VariantArray + AsRef<str> + Copy>(text: &str) -> Result<T, Refusal> {
    T::VARIANTS.iter().copied().find(|keyword| keyword.as_ref().eq_ignore_ascii_case(text)).ok_or_else(|| {
        let names: Vec<_> = T::VARIANTS.iter().map(T::as_ref).collect();
        Refusal::invalid(format!("{text:?} is none of {}", names.join(", ")))
    })
}
