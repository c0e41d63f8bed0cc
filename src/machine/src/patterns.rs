//! Finds the patterns that match a name, in time that does not grow with the number of patterns.

use std::collections::BTreeMap;
use std::iter;

use quorun_api::Pattern;

/// The entries whose pattern matches `name` (given as its exact pattern), the most specific first.
pub fn matching<V>(patterns: &BTreeMap<Pattern, V>, name: Pattern) -> impl Iterator<Item = (&Pattern, &V)> {
    let exact = patterns.get_key_value(&name);
    let mut longest = (!patterns.is_empty()).then_some(name.stem().len());
    // The last prefix that sorts at or before the name either matches, or shows how long the next match can be.
    let prefixes = iter::from_fn(move || {
        loop {
            let (pattern, value) = patterns.range(..=name.widened(longest?)).next_back()?;
            if pattern.matches(name.stem()) {
                longest = pattern.stem().len().checked_sub(1);
                return Some((pattern, value));
            }
            longest = Some(iter::zip(pattern.stem().bytes(), name.stem().bytes()).take_while(|(a, b)| a == b).count());
        }
    });
    exact.into_iter().chain(prefixes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_trying_every_pattern() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |longest| -> String {
            (0..random.usize(1..=longest)).map(|_| ['a', 'b', 'é', 'è'][random.usize(..4)]).collect()
        };
        for round in 0..300 {
            let texts = (0..20).map(|n| format!("{}{}", word(3), if n % 3 == 0 { "" } else { "*" }));
            let mut patterns: BTreeMap<Pattern, ()> = texts.map(|text| (text.parse().unwrap(), ())).collect();
            patterns.extend((round % 2 == 0).then_some((Pattern::ALL, ())));
            let name = word(4);
            let found: Vec<_> = matching(&patterns, name.parse().unwrap()).map(|(pattern, _)| pattern).collect();
            assert_eq!(found, patterns.keys().rev().filter(|pattern| pattern.matches(&name)).collect::<Vec<_>>());
        }
    }
}
