//! A page of the docs, as the parts that can be checked. `src/documented.rs` uses this too.

#![allow(dead_code, reason = "each of the two crates uses its own part")]

use std::fs;
use std::path::Path;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
pub struct Page {
    /// From the top of the repository.
    pub path: String,
    pub blocks: Vec<Block>,
    /// Code within prose and tables.
    pub spans: Vec<Span>,
    pub links: Vec<Span>,
    pub anchors: Vec<String>,
}

pub struct Block {
    /// `PATH:LINE`.
    pub place: String,
    pub language: String,
    pub text: String,
}

pub struct Span {
    pub place: String,
    pub text: String,
    /// The heading above, if this is in the first column of a table.
    pub row_of: Option<String>,
}

pub fn root() -> &'static Path {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.ancestors().nth(2).unwrap()
}

/// The README and everything in `docs/`.
pub fn pages() -> Vec<Page> {
    let names = fs::read_dir(root().join("docs")).unwrap();
    let mut paths: Vec<_> = names
        .map(|entry| format!("docs/{}", entry.unwrap().file_name().display()))
        .filter(|path| path.ends_with(".md"))
        .chain(["README.md".into()])
        .collect();
    paths.sort();
    paths.iter().map(|path| Page::read(path)).collect()
}

/// Fails with all of `faults` at once.
#[track_caller]
pub fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults = Vec::from_iter(faults);
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    let kept: String = heading.chars().filter(is_kept).collect();
    kept.to_lowercase().replace(' ', "-")
}

impl Page {
    pub fn read(path: &str) -> Self {
        Self::parse(path, &fs::read_to_string(root().join(path)).unwrap())
    }

    pub fn parse(path: &str, markdown: &str) -> Self {
        let mut page = Self {
            path: path.into(),
            ..Self::default()
        };
        let (mut text, mut heading) = (String::new(), String::new());
        let mut is_first_column = false;
        for (event, range) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
            let line = markdown[..range.start].matches('\n').count() + 1;
            let place = format!("{path}:{line}");
            let span = |text: &str| Span {
                place: place.clone(),
                text: text.into(),
                row_of: is_first_column.then(|| heading.clone()),
            };
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => {
                    heading = anchor(&text);
                    page.anchors.push(heading.clone());
                }
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    page.blocks.push(Block {
                        place,
                        language: match kind {
                            CodeBlockKind::Fenced(language) => language.into_string(),
                            CodeBlockKind::Indented => String::new(),
                        },
                        text: String::new(),
                    });
                }
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.last_mut().unwrap().text = text.clone()
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(span(&dest_url));
                }
                Event::Start(Tag::TableRow) => is_first_column = true,
                Event::End(TagEnd::TableCell) => is_first_column = false,
                Event::Code(code) => {
                    page.spans.push(span(&code));
                    text += &code;
                }
                Event::Text(more) => text += &more,
                _ => {}
            }
        }
        page
    }
}

impl Block {
    /// The commands of a shell block, or those after `$ ` in any other, each on one line.
    pub fn commands(&self) -> Vec<String> {
        let prompt = if self.language == "sh" { "" } else { "$ " };
        (self.text.replace("\\\n", " ").lines())
            .filter_map(|line| line.strip_prefix(prompt))
            .map(|line| line.split(" # ").next().unwrap().trim().to_owned())
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .collect()
    }
}
