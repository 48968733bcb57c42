//! A crate's interface, from rustdoc's JSON.
//!
//! `public-api` words each item. This adds what a list of items cannot show: that a struct, an enum
//! or a trait's duties are complete, so that adding to them is a break.

use std::fs;
use std::path::Path;

use anyhow::Context;
use serde_json::{Value, json};

use crate::listing::Listing;

/// The compiler implements these, and stable Rust cannot name them.
const UNSTABLE_TRAITS: [&str; 4] = [
    "Freeze",
    "StructuralPartialEq",
    "TrivialClone",
    "UnsafeUnpin",
];

struct Crate(Value);

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Drops the modules in which an item is defined, which are often private and may change.
fn shorten(path: &mut Vec<Value>) {
    let Some(name) = path.pop() else { return };
    let in_std = |root| matches!(text(root), "core" | "alloc" | "std");
    *path = match path.as_slice() {
        // Each has an `Error`, a `Result` and a `Write` of its own.
        [root, module, ..] if in_std(root) && matches!(text(module), "fmt" | "io") => {
            vec![module.clone(), name]
        }
        [root, ..] if !in_std(root) => vec![root.clone(), name],
        _ => vec![name],
    };
}

impl Crate {
    fn item(&self, id: &Value) -> &Value {
        &self.0["index"][id.to_string()]
    }

    fn names<'a>(&'a self, ids: impl Iterator<Item = &'a Value>) -> String {
        let mut names: Vec<_> = ids.map(|id| text(&self.item(id)["name"])).collect();
        names.sort_unstable();
        names.join(", ")
    }

    /// The fields of a struct or a variant, if other crates can name them all.
    fn all_fields(&self, kind: &Value) -> Option<String> {
        let named = kind.get("plain").or_else(|| kind.get("struct"));
        if let Some(named) = named {
            let complete = named["has_stripped_fields"] == false;
            return complete.then(|| format!("{{{}}}", self.names(elements(&named["fields"]))));
        }
        let Some(tuple) = kind.get("tuple") else {
            return Some("itself".into());
        };
        let complete = !elements(tuple).any(Value::is_null);
        complete.then(|| format!("({})", self.names(elements(tuple))))
    }

    fn is_required(&self, id: &Value) -> bool {
        let inner = &self.item(id)["inner"];
        let lacks = |kind, default| inner[kind].get(default).is_some_and(Value::is_null);
        inner["function"]["has_body"] == false
            || lacks("assoc_type", "type")
            || lacks("assoc_const", "value")
    }

    /// What other crates may rely on, beyond the wording of `item`.
    fn properties(&self, item: &Value) -> Vec<String> {
        let inner = &item["inner"];
        let mut properties = Vec::new();
        if !elements(&item["attrs"]).any(|attribute| attribute == "non_exhaustive") {
            if let Some(fields) = inner.get("struct").or_else(|| inner.get("variant")) {
                let fields = self.all_fields(&fields["kind"]);
                properties.extend(fields.map(|fields| format!("exactly {fields}")));
            }
            if inner["enum"]["has_stripped_variants"] == false {
                let variants = self.names(elements(&inner["enum"]["variants"]));
                properties.push(format!("exactly {{{variants}}}"));
            }
        }
        if let Some(definition) = inner.get("trait") {
            let required = elements(&definition["items"]).filter(|id| self.is_required(id));
            properties.push(format!("requires exactly {{{}}}", self.names(required)));
            if definition["is_dyn_compatible"] == true {
                properties.push("dyn".into());
            }
        }
        if inner["function"]["header"]["is_const"] == true {
            properties.push("const".into());
        }
        let definition = inner.as_object().and_then(|kinds| kinds.values().next());
        for parameter in elements(&definition.unwrap_or(inner)["generics"]["params"]) {
            let kind = &parameter["kind"];
            let default = &kind.get("type").unwrap_or(&kind["const"])["default"];
            if !default.is_null() {
                let named = default["resolved_path"]["path"].as_str();
                let named = named.and_then(|path| path.rsplit("::").next());
                let default = named.map_or_else(|| default.to_string(), Into::into);
                properties.push(format!("{} = {default}", text(&parameter["name"])));
            }
        }
        if let Some(import) = inner.get("use") {
            let target = &self.0["paths"][import["id"].to_string()]["path"];
            let target: Vec<_> = elements(target).map(text).collect();
            properties.push(target.join("::"));
        }
        properties
    }
}

fn list_impl(listing: &mut Listing, block: &Value, line: &str) {
    let name = text(&block["trait"]["path"]).rsplit("::").next();
    let unstable = name.is_some_and(|name| UNSTABLE_TRAITS.contains(&name));
    if block["trait"].is_null() || block["is_negative"] == true || unstable {
        return;
    }
    match line
        .strip_prefix("impl ")
        .and_then(|rest| rest.split_once(" for "))
    {
        Some((name, subject)) => listing.describe(&format!("impl for {subject}"), [name]),
        None => listing.state(line),
    }
}

pub fn list(json: &Path) -> anyhow::Result<Listing> {
    let bytes = fs::read(json).with_context(|| format!("cannot read {}", json.display()))?;
    let mut documented = Crate(serde_json::from_slice(&bytes)?);
    let paths = documented.0["paths"].as_object_mut();
    for summary in paths.context("the JSON has no paths")?.values_mut() {
        summary["path"].as_array_mut().map(shorten);
    }
    let shortened = tempfile::NamedTempFile::new()?;
    fs::write(shortened.path(), documented.0.to_string())?;
    let builder = public_api::Builder::from_rustdoc_json(shortened.path());
    let api = builder.omit_blanket_impls(true).build().with_context(|| {
        let version = &documented.0["format_version"];
        format!("public-api cannot read rustdoc's JSON format {version}, so update that crate")
    })?;

    let own_prefix = format!(
        "{}::",
        text(&documented.item(&documented.0["root"])["name"])
    );
    let wording = |item: &public_api::PublicItem| {
        let line = item.to_string().replace(&own_prefix, "");
        // Both may change in one direction, so they are among the properties.
        line.replace("#[non_exhaustive] ", "")
            .replacen(" const fn ", " fn ", 1)
    };
    let mut listing = Listing::default();
    for public in api.items() {
        let item = documented.item(&json!(public.id().0));
        let parent = documented.item(&json!(public.parent_id().map(|id| id.0)));
        let mut line = wording(public);
        if let Some(block) = item["inner"].get("impl") {
            list_impl(&mut listing, block, &line);
            continue;
        }
        if let Some(block) = parent["inner"].get("impl") {
            // A trait's own definition words its methods.
            if !block["trait"].is_null() && item["inner"].get("assoc_type").is_none() {
                continue;
            }
            let header = api
                .items()
                .find(|other| Some(other.id()) == public.parent_id());
            if let Some(header) = header.map(wording).filter(|line| line.contains(": ")) {
                line += &format!(" in {header}");
            }
        }
        listing.describe(&line, documented.properties(item));
    }
    Ok(listing)
}
