//! Enums of keywords, which are read in any letter case.

use crate::Refusal;

macro_rules! keywords {
    ($(#[$meta:meta])* $case:literal $name:ident { $($variants:tt)* }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        #[derive(strum::Display, strum::VariantArray)]
        $(#[$meta])*
        #[serde(rename_all = $case)]
        #[strum(serialize_all = $case)]
        pub enum $name { $($variants)* }

        impl std::str::FromStr for $name {
            type Err = $crate::Refusal;
            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $crate::keyword::parse(text)
            }
        }
    };
}

pub(crate) use keywords;

pub(crate) fn parse<T: strum::VariantArray + std::fmt::Display + Copy>(text: &str) -> Result<T, Refusal> {
    let names: Vec<_> = T::VARIANTS.iter().map(T::to_string).collect();
    match names.iter().position(|name| name.eq_ignore_ascii_case(text)) {
        Some(index) => Ok(T::VARIANTS[index]),
        None => Err(Refusal::invalid(format!("{text:?} is none of {}", names.join(", ")))),
    }
}
