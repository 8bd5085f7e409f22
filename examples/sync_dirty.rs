//! Copies changed products to a search index, 50 at a time. A product whose price is edited while
//! its batch is being uploaded keeps its dirty flag and runs again, so that edit is not lost.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use nacos_partition::{Config, State, partitioned_job};
use sqlx::SqlitePool;

const SCHEMA_SQL: &str = "
    CREATE TABLE products (id INTEGER PRIMARY KEY, price INTEGER, dirty BOOLEAN);
    CREATE INDEX dirty_products ON products (id) WHERE dirty;
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200)
    INSERT INTO products SELECT i, 100 * i, TRUE FROM n";

#[derive(sqlx::FromRow)]
struct Product {
    id: i64,
    price: i64,
}

#[partitioned_job(
    table = "products",
    key = "id",
    columns = "id, price",
    filter = "dirty",
    set = "dirty = FALSE",
    batch_size = 50
)]
async fn sync_products(products: Vec<Product>, index: State<SearchIndex>) -> Result<()> {
    index.upload(&products).await
}

/// A mock of Elasticsearch.
#[derive(Clone)]
struct SearchIndex {
    prices: Arc<Mutex<BTreeMap<i64, i64>>>,
    pool: SqlitePool,
}

impl SearchIndex {
    async fn upload(&self, products: &[Product]) -> Result<()> {
        println!("uploading {} product(s)", products.len());
        if products.iter().any(|p| (p.id, p.price) == (7, 700)) {
            println!("a concurrent update changes the price of product 7");
            let edit = sqlx::query("UPDATE products SET price = 1, dirty = TRUE WHERE id = 7");
            edit.execute(&self.pool).await?;
        }
        let prices = products.iter().map(|product| (product.id, product.price));
        self.prices.lock().unwrap().extend(prices);
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let url = format!("sqlite://{}/shop.db?mode=rwc", directory.path().display());
    let pool = SqlitePool::connect(&url).await?;
    sqlx::raw_sql(SCHEMA_SQL).execute(&pool).await?;

    let index = SearchIndex {
        prices: Arc::default(),
        pool: pool.clone(),
    };
    let node = nacos_partition::builder()
        .config(Config::for_database(&url)?)
        .state(index.clone());
    node.start().await?.run_until_done().await?;

    let clean = sqlx::query_as("SELECT id, price FROM products WHERE NOT dirty");
    let clean: Vec<(i64, i64)> = clean.fetch_all(&pool).await?;
    let prices = index.prices.lock().unwrap();
    println!("{} indexed; product 7 costs {}", prices.len(), prices[&7]);
    assert_eq!((prices.len(), prices[&7]), (200, 1));
    assert_eq!(*prices, BTreeMap::from_iter(clean));
    Ok(())
}

#[test]
fn edit_during_upload_reaches_index() -> Result<()> {
    main()
}
