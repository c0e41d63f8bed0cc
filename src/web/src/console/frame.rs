//! What is around every page.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{DOCTYPE, Markup, html};
use quorun_api::Refusal;

use super::parts;
use super::visit::{Link, Visit};
use crate::problem;

/// Each with its key, and the start of the paths that belong to it.
const SECTIONS: [(&str, &str, char, &[&str]); 8] = [
    ("Overview", "/", 'o', &[]),
    ("Queues", "/queues", 'q', &["/queue", "/unit"]),
    ("Schedulers", "/schedulers", 's', &[]),
    ("Jobs", "/jobs", 'j', &["/job"]),
    ("Runs", "/runs", 'r', &["/run"]),
    ("Timeline", "/timeline", 't', &[]),
    ("Nodes", "/nodes", 'n', &[]),
    ("Logs", "/logs", 'l', &[]),
];

pub enum View {
    /// With its title. It is fetched again and again.
    Live(String, Markup),
    Still(String, Markup),
    Go(Link),
}

pub type Shown = Result<View, Refusal>;

pub async fn not_found(_: &Visit) -> Shown {
    Err(Refusal::not_found("there is no such page"))
}

pub fn respond(visit: &Visit, shown: Shown) -> Response {
    let (status, is_live, title, content) = match shown {
        Ok(View::Go(link)) => return Redirect::to(&link.to_string()).into_response(),
        Ok(View::Live(title, content)) => (StatusCode::OK, true, title, content),
        Ok(View::Still(title, content)) => (StatusCode::OK, false, title, content),
        Err(refusal) => {
            let status = problem::status(refusal.kind);
            (
                status,
                status.is_server_error() || status == StatusCode::TOO_EARLY,
                status.canonical_reason().unwrap_or_default().to_owned(),
                parts::refused(&refusal),
            )
        }
    };
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        (side_bar(&visit.side(None)))
        main #main data-live[is_live] { (content) }
        div #toast role="status" aria-live="polite" {}
    };
    (status, document(&title, body)).into_response()
}

fn side_bar(visit: &Visit) -> Markup {
    let is_current =
        |(_, path, _, more): &&(&str, &str, char, &[&str])| *path == visit.path || more.contains(&&*visit.path);
    let current = SECTIONS.iter().find(is_current).map(|(_, path, ..)| *path);
    html! {
        header {
            a.brand href=(visit.link("/")) { img src="/icon.svg" alt=""; "quorun" }
            form.client action=(current.unwrap_or("/")) {
                select name="client" aria-label="Client" data-submits {
                    @for client in &visit.clients {
                        option value=(client.name) selected[client.name == visit.caller.client] { (client.name) }
                    }
                }
                noscript { button { "Go" } }
            }
            nav {
                @for (name, path, key, _) in SECTIONS {
                    a href=(visit.link(path)) data-key=(key) aria-current=[(current == Some(path)).then_some("page")] {
                        (name) kbd aria-hidden="true" { "g " (key) }
                    }
                }
            }
            footer {
                span #contact hidden { "No contact with the node" }
                span.muted { "Node " (visit.node.name()) ", times in " (visit.zone.0) }
                form method="post" action="/logout" data-leaves {
                    span { (visit.caller.user) } button.quiet { "Log out" }
                }
            }
        }
    }
}

pub fn document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · quorun" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script type="module" src="/console.js" {}
            }
            body { (body) }
        }
    }
}
