//! Finding elements in the XML replies of AWS and Azure.

use anyhow::{Context, Result};
use roxmltree::{Document, Node, ParsingOptions};

/// A page of 100 Service Bus queues has about 7,000.
const MOST_NODES: u32 = 20_000;

pub fn parse(body: &[u8]) -> Result<Document<'_>> {
    let options = ParsingOptions { nodes_limit: MOST_NODES, ..ParsingOptions::default() };
    let document = str::from_utf8(body).ok().and_then(|text| Document::parse_with_options(text, options).ok());
    document.context("the reply is not the expected XML; check the address")
}

/// The elements at or below `node` that have this name, in any namespace.
pub fn elements<'a, 'input>(node: Node<'a, 'input>, name: &'static str) -> impl Iterator<Item = Node<'a, 'input>> {
    node.descendants().filter(move |node| node.tag_name().name() == name)
}

/// The text of the first of them.
pub fn text<'a>(node: Node<'a, '_>, name: &'static str) -> Result<&'a str> {
    elements(node, name).next().and_then(|node| node.text()).with_context(|| format!("the reply has no {name}"))
}
