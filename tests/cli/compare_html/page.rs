//! Reads the page back, as far as its regular markup allows without a parser.

use std::fs;

use serde_json::Value;

use crate::support::Sandbox;

pub struct Page {
    pub html: String,
    pub json: Value,
}

/// Each stretch that starts after `start` and ends before `end`.
fn between<'a>(html: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    html.split(start)
        .skip(1)
        .map(move |rest| rest.split_once(end).unwrap().0)
}

/// What a reader sees of markup that starts within a tag.
fn text(html: &str) -> String {
    let plain: String = html
        .split('<')
        .filter_map(|piece| Some(piece.split_once('>')?.1))
        .collect();
    let entities = [
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&quot;", "\""),
        ("&amp;", "&"),
    ];
    entities
        .iter()
        .fold(plain.trim().to_owned(), |plain, (entity, character)| {
            plain.replace(entity, character)
        })
}

fn attribute(tag: &str, name: &str) -> f64 {
    between(tag, &format!(" {name}=\""), "\"")
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

/// Text in a chart, with the place of its anchor.
#[derive(Debug)]
pub struct Label {
    pub text: String,
    pub x: f64,
    pub y: f64,
}

#[derive(Clone, Copy)]
pub struct Chart<'a>(&'a str);

impl Chart<'_> {
    /// Those whose tag holds `mark`.
    pub fn labels(self, mark: &str) -> Vec<Label> {
        let tags = between(self.0, "<text", "</text>").filter(|tag| tag.contains(mark));
        tags.map(|tag| Label {
            text: text(tag),
            x: attribute(tag, "x"),
            y: attribute(tag, "y"),
        })
        .collect()
    }

    /// Where the horizontal axis has this label.
    pub fn x_of(self, text: &str) -> f64 {
        self.labels("\"middle\"")
            .into_iter()
            .find(|label| label.text == text)
            .expect(text)
            .x
    }

    pub fn y_of(self, text: &str) -> f64 {
        self.labels("\"end\"")
            .into_iter()
            .find(|label| label.text == text)
            .expect(text)
            .y
    }

    /// The centres of the circles of one fill.
    pub fn points(self, fill: &str) -> Vec<(f64, f64)> {
        let tags =
            between(self.0, "<circle", ">").filter(|tag| tag.contains(&format!("fill=\"{fill}")));
        tags.map(|tag| (attribute(tag, "cx"), attribute(tag, "cy")))
            .collect()
    }

    /// The left edge, the right edge and the height of the bars of one fill.
    pub fn bars(self, fill: &str) -> Vec<[f64; 3]> {
        let tags = between(self.0, "<rect", ">").filter(|tag| tag.contains(fill));
        let bar = |tag| {
            [
                attribute(tag, "x"),
                attribute(tag, "x") + attribute(tag, "width"),
                attribute(tag, "height"),
            ]
        };
        tags.map(bar).collect()
    }
}

impl Page {
    /// Compares the recipes on the sandbox's `in`.
    pub fn of(sandbox: &Sandbox, recipes: &[&str]) -> Self {
        let args: Vec<_> = recipes
            .iter()
            .flat_map(|recipe| ["-r", recipe])
            .chain(["in"])
            .collect();
        Self::run(sandbox, &args)
    }

    pub fn run(sandbox: &Sandbox, args: &[&str]) -> Self {
        let json =
            sandbox.succeeds(&[&["compare", "--json", "--html", "page.html"], args].concat());
        let html = fs::read_to_string(sandbox.path("page.html")).unwrap();
        Self {
            html,
            json: serde_json::from_str(&json).unwrap(),
        }
    }

    /// The cells of a table's body.
    pub fn table(&self, id: &str) -> Vec<Vec<String>> {
        let start = format!("<table id=\"{id}\"");
        let table = between(&self.html, &start, "</table>").next().unwrap();
        let cells = |row: &str| row.split("<t").skip(1).map(text).collect();
        between(table.split_once("<tbody>").unwrap().1, "<tr", "</tr>")
            .map(cells)
            .collect()
    }

    pub fn column(&self, id: &str, column: usize) -> Vec<String> {
        self.table(id)
            .into_iter()
            .map(|mut row| row.swap_remove(column))
            .collect()
    }

    /// Error against size, from the widest version to the narrowest.
    pub fn scatters(&self) -> Vec<Chart<'_>> {
        let figures = between(&self.html, "<figure>", "</figure>");
        figures
            .flat_map(|figure| between(figure, "<svg", "</svg>"))
            .map(Chart)
            .collect()
    }

    fn card(&self, number: usize) -> &str {
        between(&self.html, "<article", "</article>")
            .nth(number - 1)
            .unwrap()
    }

    pub fn histogram(&self, number: usize) -> Chart<'_> {
        Chart(self.card(number))
    }

    /// The shares under a histogram, and those that it does not draw.
    pub fn shares(&self, number: usize) -> Vec<String> {
        let card = self.card(number);
        let drawn = between(card, "<dt>", "</dd>").map(|pair| pair.replace("</dt><dd>", " "));
        drawn
            .chain(between(card, "Not drawn: ", ".<").map(str::to_owned))
            .collect()
    }
}
