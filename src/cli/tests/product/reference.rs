//! The manual's references, which are generated. `UPDATE_GOLDENFILES=1 make test` rewrites them.

use std::io::Write;

use crate::cluster::ROOT;

fn write(name: &str, title: &str, text: &str) {
    let mut mint = goldenfile::Mint::new(format!("{ROOT}/docs/reference"));
    write!(mint.new_goldenfile(name).unwrap(), "# {title}\n\n<!-- Generated from the code. -->\n\n{text}").unwrap();
}

#[test]
fn the_metrics_are_as_listed() {
    write("metrics.md", "Metrics", &quorun_node::metrics_reference());
}

#[test]
fn the_http_operations_are_as_listed() {
    let mut text = "Required fields are bold.\n\n| POST | Fields | |\n| --- | --- | --- |\n".to_owned();
    for (path, item) in quorun_web::openapi()["paths"].as_object().unwrap() {
        let schema = &item["post"]["requestBody"]["content"]["application/json"]["schema"];
        let is_required = |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&name.into()));
        let names = schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
        let fields: Vec<_> =
            names.map(|name| if is_required(name) { format!("**{name}**") } else { name.clone() }).collect();
        let about = item["post"]["description"].as_str().unwrap().replace('\n', " ");
        text += &format!("| `{path}` | {} | {about} |\n", fields.join(", "));
    }
    write("http.md", "HTTP operations", &text);
}
