//! One request of a user who is logged in: who it is, what the address says, and the way to the cluster.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use axum::Extension;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use quorun_api::encoding::decode;
use quorun_api::*;
use quorun_schedule::Zone;

use super::login;
use crate::{Credential, Node, Problem};

/// For a job's next time, or the end of an action on many queues.
const WAIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Visit {
    pub node: Node,
    pub caller: Caller,
    pub path: String,
    /// Those that the user may see.
    pub clients: Vec<ClientInfo>,
    /// The client's. All times are shown in it.
    pub zone: (Name, Zone),
    pub now: Time,
    grants: Vec<Grant>,
    parameters: BTreeMap<String, String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Visit {
    type Rejection = Response;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, Response> {
        let Extension(node) =
            Extension::<Node>::from_request_parts(head, state).await.map_err(IntoResponse::into_response)?;
        let session = login::session(&head.headers).ok_or_else(|| login::demand(head))?;
        let user = node.user(Credential::Session(&session)).await.map_err(|refusal| match refusal.kind {
            RefusalKind::Denied => login::demand(head),
            _ => Problem::from(refusal).into_response(),
        })?;
        Self::begin(node, user, head).await.map_err(|refusal| Problem::from(refusal).into_response())
    }
}

impl Visit {
    async fn begin(node: Node, user: Name, head: &Parts) -> Result<Self, Refusal> {
        let parameters = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned();
        let mut visit = Self {
            node,
            caller: Caller { client: Name::DEFAULT_CLIENT, user, to: None },
            path: head.uri.path().to_owned(),
            clients: Vec::new(),
            zone: (Name::UTC, Zone::named(&Name::UTC)?),
            now: Time::now(),
            grants: Vec::new(),
            parameters: parameters.filter(|(_, value)| !value.is_empty()).collect(),
        };
        visit.grants =
            visit.glance(Query::ShowSelf(ShowSelf {})).await.map_or(Vec::new(), |user: UserInfo| user.grants);
        visit.clients = visit.glance(Query::ListClients(ListClients {})).await.unwrap_or_default();
        let usual = visit.client().or(visit.clients.first()).map(|client| client.name.clone());
        visit.caller.client = visit.optional("client")?.or(usual).unwrap_or(Name::DEFAULT_CLIENT);
        let settings =
            visit.glance(Query::ShowDefinition(ShowDefinition { key: DefinitionKind::Settings.key("") })).await;
        let name = settings.ok().and_then(Definition::try_as_settings).unwrap_or_default().tz();
        visit.zone = Zone::named(&name).map_or(visit.zone, |zone| (name, zone));
        visit.caller.to = visit.optional("to")?;
        Ok(visit)
    }

    async fn glance<T: serde::de::DeserializeOwned>(&self, query: Query) -> Result<T, Refusal> {
        decode(&self.node.glance(self.caller.clone(), query).await?)
    }

    pub async fn call(&self, request: Request) -> Result<bytes::Bytes, Refusal> {
        self.node.call(self.caller.clone(), request, None, WAIT).await
    }

    pub async fn ask<O: Operation>(&self, operation: O) -> Result<O::Reply, Refusal> {
        decode(&self.call(operation.into_request()).await?)
    }

    /// For a part of a page that is left out for a user who lacks the right.
    pub async fn ask_if_allowed<O: Operation>(&self, operation: O) -> Result<Option<O::Reply>, Refusal> {
        self.ask(operation)
            .await
            .map(Some)
            .or_else(|refusal| (refusal.kind == RefusalKind::Denied).then_some(None).ok_or(refusal))
    }

    /// Up to `most` rows. A filter may leave pages empty, so it follows a few.
    pub async fn rows<L: Listing>(&self, mut listing: L, most: usize) -> Result<Page<L::Row, L::Cursor>, Refusal> {
        let (mut rows, start) = (Vec::new(), std::time::Instant::now());
        loop {
            let page = self.ask(listing.clone()).await?;
            rows.extend(page.rows);
            if page.next.is_none() || rows.len() >= most || start.elapsed() > Duration::from_millis(80) {
                return Ok(Page { rows, next: page.next });
            }
            *listing.cursor() = page.next;
        }
    }

    pub async fn definitions(&self, kind: DefinitionKind) -> Result<Vec<Definition>, Refusal> {
        let (mut all, mut listing) = (Vec::new(), ListDefinitions { kind, from: None });
        while let Some(page) = self.ask_if_allowed(listing.clone()).await? {
            all.extend(page.rows);
            listing.from = page.next;
            if listing.from.is_none() || all.len() > super::parts::MOST_ROWS {
                break;
            }
        }
        Ok(all)
    }

    pub fn client(&self) -> Option<&ClientInfo> {
        self.clients.iter().find(|client| client.name == self.caller.client)
    }

    /// Only for what to offer. The cluster decides what is allowed.
    pub fn may(&self, right: Right) -> bool {
        self.is_over_cluster()
            || self.grants.iter().any(|grant| grant.client == self.caller.client && grant.right.includes(right))
    }

    pub fn is_over_cluster(&self) -> bool {
        self.grants.iter().any(Grant::is_over_cluster)
    }

    /// The widest pattern that a viewer's grant has, or all.
    pub fn viewed(&self, part: fn(&Scope) -> &Option<Pattern>) -> Pattern {
        let viewing =
            self.grants.iter().filter(|grant| grant.client == self.caller.client && grant.right.includes(Right::View));
        viewing.map(|grant| part(&grant.scope).clone().unwrap_or(Pattern::ALL)).min().unwrap_or(Pattern::ALL)
    }

    pub fn text(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let parsed = self.parameters.get(name).map(|text| text.parse::<T>()).transpose();
        parsed.map_err(|problem| Refusal::invalid(format!("{name}: {problem}")))
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Refusal> {
        self.optional(name)?.ok_or_else(|| Refusal::invalid(format!("the address has no {name}")))
    }

    /// The same visit, for the inbound queues or for a destination's.
    pub fn side(&self, to: Option<Name>) -> Self {
        Self { caller: Caller { to, ..self.caller.clone() }, ..self.clone() }
    }

    /// Within the client, and on the same side.
    pub fn link(&self, path: &str) -> Link {
        let link = Link { path: path.to_owned(), parameters: BTreeMap::new() }.with("client", &self.caller.client);
        link.with("to", self.caller.to.as_deref().unwrap_or_default())
    }

    /// This page from its start, with its filters.
    pub fn here(&self) -> Link {
        Link { path: self.path.clone(), parameters: self.parameters.clone() }.with("from", "")
    }
}

#[derive(Clone)]
pub struct Link {
    path: String,
    parameters: BTreeMap<String, String>,
}

impl Link {
    /// An empty value takes the parameter off.
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.parameters.insert(name.to_owned(), value.to_string());
        self.parameters.retain(|_, value| !value.is_empty());
        self
    }
}

impl Display for Link {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.parameters).finish();
        write!(f, "{}?{query}", self.path)
    }
}
