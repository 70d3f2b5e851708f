BEGIN TRANSACTION;
CREATE TABLE provider_cache_mark (
        provider_id TEXT PRIMARY KEY,
        mark_tokens INTEGER NOT NULL DEFAULT 0,
        prefix_hash TEXT,
        last_used_at INTEGER NOT NULL);
INSERT INTO "provider_cache_mark" VALUES('anthropic',4096,'abc',1000000);
CREATE TABLE provider_cache_prefix (
        provider_id TEXT NOT NULL,
        prefix_hash TEXT NOT NULL,
        input_tokens INTEGER,
        cache_read INTEGER,
        min_output_chars INTEGER,
        last_used_at INTEGER NOT NULL,
        PRIMARY KEY (provider_id, prefix_hash)) WITHOUT ROWID;
CREATE INDEX provider_cache_mark_last_used_at ON provider_cache_mark (last_used_at);
CREATE INDEX provider_cache_prefix_last_used_at ON provider_cache_prefix (last_used_at);
COMMIT;
