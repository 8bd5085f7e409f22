//! Checks the manual's links, and that its translations have the same code as the English pages.

use std::fs;
use std::path::{Path, PathBuf};

const TRANSLATION_SUFFIX: &str = ".zh-CN.md";

/// A Markdown file, split at its code fences.
struct Page {
    text_lines: Vec<String>,
    code_blocks: Vec<CodeBlock>,
}

struct CodeBlock {
    language: String,
    lines: Vec<String>,
}

impl Page {
    fn read_file(path: &Path) -> Self {
        let content = fs::read_to_string(path).unwrap();
        let mut lines = content.lines().map(String::from);
        let (mut text_lines, mut code_blocks) = (Vec::new(), Vec::new());
        while let Some(line) = lines.next() {
            match line.strip_prefix("```") {
                Some(language) => code_blocks.push(CodeBlock {
                    language: language.into(),
                    lines: lines.by_ref().take_while(|line| line != "```").collect(),
                }),
                None => text_lines.push(line),
            }
        }
        Self {
            text_lines,
            code_blocks,
        }
    }

    /// The anchors that GitHub gives the headings.
    fn list_anchors(&self) -> impl Iterator<Item = String> {
        let headings = self.text_lines.iter().filter(|line| line.starts_with('#'));
        headings.map(|heading| {
            let title = heading.trim_start_matches(['#', ' ']).to_lowercase();
            let is_removed = |c: char| !c.is_alphanumeric() && !" -_".contains(c);
            title.replace(is_removed, "").replace(' ', "-")
        })
    }

    fn list_relative_links(&self) -> impl Iterator<Item = &str> {
        let lines = self.text_lines.iter();
        let links = lines.flat_map(|line| line.split("](").skip(1));
        let targets = links.filter_map(|link| Some(link.split_once(')')?.0));
        targets.filter(|target| !target.contains("://"))
    }
}

fn list_pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let directories = [root.to_owned(), root.join("docs")].into_iter();
    let entries = directories.flat_map(|directory| fs::read_dir(directory).unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .collect()
}

/// Whether the two lines are equal, apart from a trailing comment that `translated` has in Chinese.
fn is_same_code(language: &str, english: &str, translated: &str) -> bool {
    let marker = match language.split(',').next() {
        Some("rust") => "// ",
        Some("sql") => "-- ",
        _ => "# ",
    };
    match (english.split_once(marker), translated.split_once(marker)) {
        (Some((expected, _)), Some((code, comment))) if !comment.is_ascii() => code == expected,
        _ => english == translated,
    }
}

#[test]
fn translated_comment_is_the_only_accepted_difference() {
    assert!(is_same_code("rust,no_run", "f(); // One", "f(); // 一"));
    assert!(!is_same_code("rust", "f(); // One", "g(); // 一"));
    assert!(!is_same_code("rust", "// src/main.rs", "// src/lib.rs"));
    assert!(!is_same_code("sh", "run -- --all", "run -- 一"));
}

#[test]
fn translations_have_the_code_blocks_of_their_english_pages() {
    let mut translation_count = 0;
    for path in list_pages() {
        let name = path.to_str().unwrap();
        let Some(stem) = name.strip_suffix(TRANSLATION_SUFFIX) else {
            continue;
        };
        translation_count += 1;
        let expected_blocks = Page::read_file(format!("{stem}.md").as_ref()).code_blocks;
        let blocks = Page::read_file(&path).code_blocks;
        assert_eq!(blocks.len(), expected_blocks.len(), "blocks in {name}");
        for (index, (block, expected)) in blocks.iter().zip(&expected_blocks).enumerate() {
            let location = format!("block {index} of {name}");
            assert_eq!(block.language, expected.language, "{location}");
            assert_eq!(block.lines.len(), expected.lines.len(), "{location}");
            for (line, english) in block.lines.iter().zip(&expected.lines) {
                let is_same = is_same_code(&block.language, english, line);
                assert!(is_same, "{location} has `{line}`, expected `{english}`");
            }
        }
    }
    assert!(translation_count >= 4, "found only {translation_count}");
}

#[test]
fn relative_links_lead_to_existing_files_and_headings() {
    let mut broken_links = Vec::new();
    for path in list_pages() {
        for link in Page::read_file(&path).list_relative_links() {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => path.clone(),
                _ => path.with_file_name(file),
            };
            let has_anchor = || Page::read_file(&target).list_anchors().any(|a| a == anchor);
            if !target.exists() || !(anchor.is_empty() || has_anchor()) {
                broken_links.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken_links.is_empty(), "{broken_links:#?}");
}
