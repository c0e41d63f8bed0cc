//! A line of a crontab, as Debian's cron reads it.

use quorun_api::Refusal;

const BLANKS: [char; 2] = [' ', '\t'];

#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    Blank,
    Variable(&'a str, &'a str),
    Entry(Entry<'a>),
}

#[derive(Debug, PartialEq)]
pub struct Entry<'a> {
    /// Five fields.
    pub times: String,
    pub user: Option<&'a str>,
    pub command: String,
    pub input: Option<String>,
}

pub fn parse(line: &str, has_user: bool) -> Result<Line<'_>, Refusal> {
    let mut rest = line.trim_start_matches(BLANKS);
    if rest.trim().is_empty() || rest.starts_with('#') {
        return Ok(Line::Blank);
    }
    let assignment =
        rest.split_once('=').map(|(name, value)| (name.trim_end_matches(BLANKS), value.trim_matches(BLANKS)));
    if let Some((name, value)) = assignment.filter(|(name, _)| !name.is_empty() && !name.contains(BLANKS)) {
        // Its manual says that quotes keep blanks at the end. They do not.
        return Ok(Line::Variable(unquoted(name), unquoted(value).trim_end_matches(BLANKS)));
    }
    let times_first = "a line starts with five times or with @daily and the like, or is NAME=VALUE";
    Refusal::first_of([(
        !rest.starts_with(|first: char| first.is_ascii_digit() || "*@".contains(first)),
        times_first,
    )])?;
    let mut word = || {
        let (word, after) = rest.split_once(BLANKS).ok_or_else(|| Refusal::invalid("it ends before its command"))?;
        rest = after.trim_start_matches(BLANKS);
        Ok::<_, Refusal>(word)
    };
    let times = match &*word()?.to_lowercase() {
        "@reboot" => return Err(Refusal::invalid("a cluster has no @reboot; leave that to the host's init system")),
        "@yearly" | "@annually" => "0 0 1 1 *".to_owned(),
        "@monthly" => "0 0 1 * *".to_owned(),
        "@weekly" => "0 0 * * 0".to_owned(),
        "@daily" | "@midnight" => "0 0 * * *".to_owned(),
        "@hourly" => "0 * * * *".to_owned(),
        other if other.starts_with('@') => return Err(Refusal::invalid(format!("cron has no {other}"))),
        minute => [minute, word()?, word()?, word()?, word()?].join(" ").to_lowercase(),
    };
    let user = has_user.then(word).transpose()?;
    let (command, input) = split_input(rest);
    let is_login =
        |user: &str| user.chars().all(|it| it.is_ascii_alphanumeric() || "._-$@".contains(it)) && user != "cd";
    Refusal::first_of([
        (command.trim().is_empty(), "it ends before its command"),
        (command.starts_with("* ") || user == Some("*"), "it has six times, and a crontab has five"),
        (!user.is_none_or(is_login), "it has no user after its times; leave out --system"),
        (
            user.is_none() && command.split(BLANKS).next() == Some("root"),
            "it names a user, as system crontabs do; add --system",
        ),
    ])?;
    Ok(Line::Entry(Entry { times, user, command, input }))
}

fn unquoted(text: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

/// The first `%` begins the input, and each further one is a line break there.
fn split_input(text: &str) -> (String, Option<String>) {
    let (mut command, mut input, mut characters) = (String::new(), None::<String>, text.chars());
    while let Some(character) = characters.next() {
        let escaped = (character == '\\').then(|| characters.next()).flatten();
        match (&mut input, character, escaped) {
            (None, _, Some(plain @ ('%' | '\\'))) => command.push(plain),
            (None, '%', _) => input = Some(String::new()),
            (None, ..) => command.extend([character].into_iter().chain(escaped)),
            (Some(input), _, Some('%')) => input.push('%'),
            (Some(input), '%', _) => input.push('\n'),
            (Some(input), ..) => input.extend([character].into_iter().chain(escaped)),
        }
    }
    let input = input.filter(|input| !input.is_empty());
    (command, input.map(|input| if input.ends_with('\n') { input } else { input + "\n" }))
}
