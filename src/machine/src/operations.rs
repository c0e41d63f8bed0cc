//! Joins each operation to its rights and its rule.

use quorun_api::encoding::encode;
use quorun_api::{Change, Name, Operation, Page, Probe, Query, Refusal, limits};

use crate::Reply;
use crate::access::{Guarded, Permit, Rights};
use crate::state::{ClientId, State};

/// Who asks, and in which client.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub client: ClientId,
    pub user: &'a Name,
}

/// The rule of a change. It checks first, so that a refusal changes nothing.
pub trait Changes: Operation {
    fn apply(self, state: &mut State, actor: Actor) -> Result<Self::Reply, Refusal>;
}

/// The rule of a query. It does bounded work, since the log is not applied meanwhile.
pub trait Answers: Operation {
    fn answer(self, state: &State, actor: Actor) -> Result<Self::Reply, Refusal>;
}

macro_rules! dispatch {
    (
        Change { $($_a:literal $change:ident -> $_b:ty,)* }
        Query { $($_c:literal $query:ident -> $_d:ty,)* }
        Probe { $($_e:literal $probe:ident -> $_f:ty,)* }
    ) => {
        impl Guarded for Change {
            fn check(&self, rights: Rights) -> Permit {
                match self { $(Self::$change(change) => Guarded::check(change, rights),)* }
            }
        }

        impl Guarded for Query {
            fn check(&self, rights: Rights) -> Permit {
                match self { $(Self::$query(query) => Guarded::check(query, rights),)* }
            }
        }

        impl Guarded for Probe {
            fn check(&self, rights: Rights) -> Permit {
                match self { $(Self::$probe(probe) => Guarded::check(probe, rights),)* }
            }
        }
        pub fn apply(state: &mut State, actor: Actor, change: Change) -> Reply {
            match change {
                $(Change::$change(change) => change.apply(state, actor).map(|reply| encode(&reply)),)*
            }
        }

        pub fn answer(state: &State, actor: Actor, query: Query) -> Reply {
            match query {
                $(Query::$query(query) => query.answer(state, actor).map(|reply| encode(&reply)),)*
            }
        }
    };
}

quorun_api::operations!(dispatch);

/// Refuses a name that is not known, and suggests a near one, or else the command that lists them.
pub fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>, list: &str) -> Refusal {
    let distance = |known: &str| strsim::damerau_levenshtein(&known.to_lowercase(), &name.to_lowercase());
    let near = known.take(1000).map(|known| (distance(known), known)).min().filter(|(distance, _)| *distance <= 2);
    let suggestion = near.map(|(_, near)| format!("; did you mean {near}?")).unwrap_or_default();
    Refusal::not_found(format!("there is no {what} {name}{suggestion}")).hint(list)
}

/// Fills a page from a scan. `read` gives the rows for an entry, often one or none, and what they cost in rows.
pub fn page<Key, Value, Rows: IntoIterator>(
    scan: impl Iterator<Item = (Key, Value)>,
    read: impl FnMut(Key, Value) -> (Rows, usize),
) -> Page<Rows::Item, Key> {
    page_up_to(None, scan, read)
}

pub fn page_up_to<Key, Value, Rows: IntoIterator>(
    limit: Option<usize>,
    scan: impl Iterator<Item = (Key, Value)>,
    mut read: impl FnMut(Key, Value) -> (Rows, usize),
) -> Page<Rows::Item, Key> {
    let (mut rows, mut spent) = (Vec::new(), 0);
    for (key, value) in scan {
        if spent >= limits::PAGE_ROWS.most || limit.is_some_and(|limit| rows.len() >= limit.max(1)) {
            return Page { rows, next: Some(key) };
        }
        let (found, cost) = read(key, value);
        rows.extend(found);
        spent += cost;
    }
    Page { rows, next: None }
}
