fn main() {
    // Where a bundle has the libraries of a prebuilt RocksDB.
    println!("cargo::rustc-link-arg-bins=-Wl,-rpath,$ORIGIN/../lib/quorun");
}
