//! The manual's tutorial, and its references, which are generated. `UPDATE_GOLDENFILES=1 make test` rewrites them.

use std::io::Write;

use crate::cluster::{Cluster, ROOT};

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

#[test]
fn the_configuration_is_as_listed() {
    use quorun_node::config::Config;
    let defaults = toml::Table::try_from(Config { name: "-".parse().unwrap(), ..Config::default() }).unwrap();
    let mut text = "Each key is also a variable: `QUORUN_`, and the key in capitals.\n\n".to_owned();
    text += "| Key | Default | |\n| --- | --- | --- |\n";
    for key in <Config as clap::CommandFactory>::command().get_arguments().filter(|key| key.get_env().is_some()) {
        let default = defaults.get(key.get_id().as_str()).map(|value| format!("`{value}`"));
        let default = default.filter(|value| !["`\"-\"`", "`\"\"`", "`[]`"].contains(&value.as_str()));
        text += &format!("| `{}` | {} | {} |\n", key.get_id(), default.unwrap_or_default(), key.get_help().unwrap());
    }
    write("configuration.md", "A node's configuration", &text);
}

#[test]
fn the_commands_are_as_listed() {
    let cluster = Cluster::init(1, "");
    let commands = |line: &str| -> Vec<(String, String)> {
        let help =
            String::from_utf8(cluster.command(&format!("{line} -h")).env("COLUMNS", "999").output().unwrap().stdout)
                .unwrap();
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let mut commands = Vec::<(String, String)>::new();
        for line in listed {
            match line[2..].split_once(' ') {
                Some(("", more)) => commands.last_mut().unwrap().1 += &format!(" {}", more.trim()),
                named => commands.extend(named.map(|(name, about)| (name.to_owned(), about.trim().to_owned()))),
            }
        }
        commands.into_iter().filter(|(name, _)| name != "help").collect()
    };
    let mut text = "`--help` and the man pages have their options.\n\n| `quorun` | |\n| --- | --- |\n".to_owned();
    for (noun, about) in commands("") {
        text += &format!("| **{noun}** | {about} |\n");
        commands(&noun).iter().for_each(|(verb, about)| text += &format!("| `{noun} {verb}` | {about} |\n"));
    }
    write("cli.md", "Commands", &text);
}

#[test]
fn the_tutorial_works_as_it_is_written() {
    let (cluster, page) = (Cluster::start(1), std::fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap());
    let script: String = page.split("```sh\n").skip(1).filter_map(|block| block.split("```").next()).collect();
    let output = cluster.program("sh").args(["-ec", &script]).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    assert!(printed.contains("the bank is closed") && printed.contains("4 done.jsonl"), "{printed}");
    crate::cluster::eventually("it is archived", || cluster.path("done.jsonl.gz").exists());
}
