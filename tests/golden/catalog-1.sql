PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE names (
	name VARCHAR NOT NULL, 
	id VARCHAR NOT NULL, 
	current BOOLEAN NOT NULL, 
	PRIMARY KEY (name, id)
);
INSERT INTO "names" VALUES('buffer','edf8897900c14cdef2ba34f3',1);
CREATE TABLE pipelines (
	number INTEGER NOT NULL, 
	id VARCHAR NOT NULL, 
	description JSON NOT NULL, 
	pins JSON NOT NULL, 
	spec BLOB, 
	PRIMARY KEY (number), 
	UNIQUE (id)
);
INSERT INTO "pipelines" VALUES(1,'edf8897900c14cdef2ba34f3','{"element_spec": {"dtype": "int64", "shape": []}, "cardinality": 20, "plan": ["range(stop=20)", "shuffle(buffer_size=5, seed=7)", "prefetch()"], "rewrites": ["inject_prefetch"], "explain": "As written:\n  range(stop=20)\n  shuffle(buffer_size=5, seed=7)\nOptimized:\n  range(stop=20)\n  shuffle(buffer_size=5, seed=7)\n  prefetch()\nRules that fired:\n  inject_prefetch\nElements:\n  int64"}','{}',X'83A776657273696F6E01A573746570739282A26F70A572616E6765A473746F701483A26F70A773687566666C65AB6275666665725F73697A6505A47365656407A46E616D65A6627566666572');
CREATE INDEX ix_names_id ON names (id);
COMMIT;
