BEGIN TRANSACTION;
CREATE TABLE builds (
	id INTEGER NOT NULL,
	job_id INTEGER NOT NULL,
	scope_id INTEGER NOT NULL,
	config_id TEXT NOT NULL,
	fingerprint TEXT NOT NULL,
	compiler TEXT NOT NULL,
	binary_hash TEXT NOT NULL,
	registers INTEGER NOT NULL,
	spill_bytes INTEGER NOT NULL,
	shared_bytes INTEGER NOT NULL,
	integer_ops_per_mma DOUBLE,
	CONSTRAINT pk_builds PRIMARY KEY (id),
	CONSTRAINT fk_builds_config_id FOREIGN KEY(config_id) REFERENCES configs (id),
	CONSTRAINT fk_builds_job_id FOREIGN KEY(job_id) REFERENCES jobs (id),
	CONSTRAINT fk_builds_scope_id FOREIGN KEY(scope_id) REFERENCES scopes (id),
	CONSTRAINT uq_builds UNIQUE (config_id, scope_id, fingerprint, compiler)
);
INSERT INTO "builds" VALUES(1,1,1,'222222222222','source','NVRTC','binary',168,0,1024,NULL);
INSERT INTO "builds" VALUES(2,1,1,'333333333333','source','NVRTC','binary',168,0,1024,NULL);
CREATE TABLE configs (
	id TEXT NOT NULL,
	family TEXT NOT NULL,
	knobs_json TEXT NOT NULL,
	CONSTRAINT pk_configs PRIMARY KEY (id)
)
 WITHOUT ROWID
;
INSERT INTO "configs" VALUES('222222222222','made_up.py','{"STAGES": 2}');
INSERT INTO "configs" VALUES('333333333333','made_up.py','{"STAGES": 3}');
CREATE TABLE descriptions (
	id INTEGER NOT NULL,
	scope_id INTEGER NOT NULL,
	config_id TEXT NOT NULL,
	rules_edition TEXT NOT NULL,
	fields JSON NOT NULL,
	CONSTRAINT pk_descriptions PRIMARY KEY (id),
	CONSTRAINT fk_descriptions_config_id FOREIGN KEY(config_id) REFERENCES configs (id),
	CONSTRAINT fk_descriptions_scope_id FOREIGN KEY(scope_id) REFERENCES scopes (id),
	CONSTRAINT uq_descriptions UNIQUE (config_id, scope_id, rules_edition)
);
INSERT INTO "descriptions" VALUES(1,1,'222222222222','rules','{"stages": 2}');
INSERT INTO "descriptions" VALUES(2,1,'333333333333','rules','{"stages": 3}');
CREATE TABLE diagnoses (
	id INTEGER NOT NULL,
	job_id INTEGER NOT NULL,
	scope_id INTEGER NOT NULL,
	config_id TEXT NOT NULL,
	version TEXT NOT NULL,
	diagnosis JSON NOT NULL,
	CONSTRAINT pk_diagnoses PRIMARY KEY (id),
	CONSTRAINT fk_diagnoses_config_id FOREIGN KEY(config_id) REFERENCES configs (id),
	CONSTRAINT fk_diagnoses_job_id FOREIGN KEY(job_id) REFERENCES jobs (id),
	CONSTRAINT fk_diagnoses_scope_id FOREIGN KEY(scope_id) REFERENCES scopes (id)
);
INSERT INTO "diagnoses" VALUES(1,1,2,'333333333333','source','{"summary": "Made up."}');
CREATE TABLE explanations (
	id INTEGER NOT NULL,
	digest TEXT NOT NULL,
	cause TEXT NOT NULL,
	reason TEXT NOT NULL,
	fix TEXT NOT NULL,
	evidence JSON NOT NULL,
	CONSTRAINT pk_explanations PRIMARY KEY (id),
	CONSTRAINT uq_explanations UNIQUE (digest)
);
INSERT INTO "explanations" VALUES(1,'735b319066affcb5ca967a0ca50be501','cudaErrorIllegalAddress','It crashed.','mend it','{}');
CREATE TABLE failures (
	id INTEGER NOT NULL,
	job_id INTEGER NOT NULL,
	scope_id INTEGER NOT NULL,
	config_id TEXT NOT NULL,
	explanation_id INTEGER NOT NULL,
	status TEXT NOT NULL,
	version TEXT NOT NULL,
	compiler TEXT,
	driver TEXT,
	superseded BOOLEAN NOT NULL,
	failed_at DATETIME,
	CONSTRAINT pk_failures PRIMARY KEY (id),
	CONSTRAINT fk_failures_config_id FOREIGN KEY(config_id) REFERENCES configs (id),
	CONSTRAINT fk_failures_explanation_id FOREIGN KEY(explanation_id) REFERENCES explanations (id),
	CONSTRAINT fk_failures_job_id FOREIGN KEY(job_id) REFERENCES jobs (id),
	CONSTRAINT fk_failures_scope_id FOREIGN KEY(scope_id) REFERENCES scopes (id)
);
INSERT INTO "failures" VALUES(1,1,2,'333333333333',1,'fault','source','NVRTC','no driver',0,'2026-12-30 07:26:58.075467');
CREATE TABLE finals (
	id INTEGER NOT NULL,
	job_id INTEGER NOT NULL,
	scope_id INTEGER NOT NULL,
	time_us DOUBLE,
	spread_us DOUBLE,
	samples_us JSON,
	driver TEXT,
	card TEXT,
	clock_mhz DOUBLE,
	power_limit_w DOUBLE,
	measured_at DATETIME NOT NULL, in_context BOOLEAN, back_to_back_us DOUBLE, energy_j DOUBLE,
	CONSTRAINT pk_finals PRIMARY KEY (id),
	CONSTRAINT ck_finals_positive_time CHECK (time_us > 0),
	CONSTRAINT fk_finals_job_id FOREIGN KEY(job_id) REFERENCES jobs (id),
	CONSTRAINT fk_finals_scope_id FOREIGN KEY(scope_id) REFERENCES scopes (id)
);
INSERT INTO "finals" VALUES(1,1,2,15.0,0.0,'[15.0]','580','GPU-0',1980.0,700.0,'2026-12-30 07:26:58.099825',1,NULL,NULL);
CREATE TABLE gpus (
	id INTEGER NOT NULL,
	name TEXT NOT NULL,
	sm_count INTEGER NOT NULL,
	clock_mhz DOUBLE NOT NULL,
	memory_gb_per_s DOUBLE NOT NULL,
	CONSTRAINT pk_gpus PRIMARY KEY (id),
	CONSTRAINT uq_gpus UNIQUE (name, sm_count)
);
INSERT INTO "gpus" VALUES(1,'Stand-in GPU',4,4000.0,1000.0);
CREATE TABLE jobs (
	id INTEGER NOT NULL,
	uid TEXT NOT NULL,
	state TEXT NOT NULL,
	request JSON NOT NULL,
	claims INTEGER NOT NULL,
	host TEXT,
	pid INTEGER,
	cancel_requested BOOLEAN NOT NULL,
	started_at DATETIME NOT NULL,
	heartbeat_at DATETIME,
	ended_at DATETIME,
	gpu TEXT,
	progress JSON,
	checkpoint JSON,
	error TEXT,
	CONSTRAINT pk_jobs PRIMARY KEY (id),
	CONSTRAINT uq_jobs UNIQUE (uid)
);
INSERT INTO "jobs" VALUES(1,'aa25b8077c774a61a8f5d83f2fdf1511','done','{"problems": ["512x512x512 bf16"], "strategy": "tpe"}',1,'localhost',21639,0,'2026-12-30 07:26:57.966065','2026-12-30 07:26:57.966065','2026-12-30 07:26:58.116130','Stand-in GPU',NULL,NULL,NULL);
CREATE TABLE kernels (
	scope_id INTEGER NOT NULL,
	path TEXT,
	fingerprint TEXT NOT NULL,
	rules_edition TEXT NOT NULL,
	files JSON NOT NULL,
	knobs JSON NOT NULL,
	baseline JSON NOT NULL,
	CONSTRAINT pk_kernels PRIMARY KEY (scope_id),
	CONSTRAINT fk_kernels_scope_id FOREIGN KEY(scope_id) REFERENCES scopes (id)
);
INSERT INTO "kernels" VALUES(1,'made_up.py','source','rules','{}','{"STAGES": [2, 3, 9]}','{"STAGES": 2}');
CREATE TABLE measurements (
	id INTEGER NOT NULL,
	job_id INTEGER NOT NULL,
	scope_id INTEGER NOT NULL,
	config_id TEXT NOT NULL,
	fingerprint TEXT NOT NULL,
	compiler TEXT NOT NULL,
	driver TEXT NOT NULL,
	time_us DOUBLE NOT NULL,
	spread_us DOUBLE NOT NULL,
	samples_us JSON NOT NULL,
	card TEXT,
	clock_mhz DOUBLE,
	power_limit_w DOUBLE,
	superseded BOOLEAN NOT NULL,
	measured_at DATETIME NOT NULL, in_context BOOLEAN,
	CONSTRAINT pk_measurements PRIMARY KEY (id),
	CONSTRAINT ck_measurements_positive_time CHECK (time_us > 0),
	CONSTRAINT fk_measurements_config_id FOREIGN KEY(config_id) REFERENCES configs (id),
	CONSTRAINT fk_measurements_job_id FOREIGN KEY(job_id) REFERENCES jobs (id),
	CONSTRAINT fk_measurements_scope_id FOREIGN KEY(scope_id) REFERENCES scopes (id)
);
INSERT INTO "measurements" VALUES(1,1,2,'222222222222','source','NVRTC','580',11.0,1.0,'[10, 11, 12]','GPU-0',1980.0,700.0,0,'2026-12-30 07:26:58.043562',1);
INSERT INTO "measurements" VALUES(2,1,2,'333333333333','source','NVRTC','580',11.0,1.0,'[10, 11, 12]','GPU-0',1980.0,700.0,1,'2026-12-30 07:26:58.063395',1);
CREATE TABLE receipts (
	writer TEXT NOT NULL,
	serial INTEGER NOT NULL,
	CONSTRAINT pk_receipts PRIMARY KEY (writer)
);
CREATE TABLE retimings (
	id INTEGER NOT NULL,
	final_id INTEGER NOT NULL,
	measurement_id INTEGER NOT NULL,
	time_us DOUBLE NOT NULL,
	spread_us DOUBLE NOT NULL,
	samples_us JSON NOT NULL, in_context BOOLEAN, back_to_back_us DOUBLE, energy_j DOUBLE,
	CONSTRAINT pk_retimings PRIMARY KEY (id),
	CONSTRAINT ck_retimings_positive_time CHECK (time_us > 0),
	CONSTRAINT fk_retimings_final_id FOREIGN KEY(final_id) REFERENCES finals (id),
	CONSTRAINT fk_retimings_measurement_id FOREIGN KEY(measurement_id) REFERENCES measurements (id),
	CONSTRAINT uq_retimings UNIQUE (final_id, measurement_id)
);
INSERT INTO "retimings" VALUES(1,1,1,12.5,0.0,'[12.5]',1,11.5,0.005);
CREATE TABLE "scopes" (
	id INTEGER NOT NULL,
	arch TEXT NOT NULL,
	gpu_id INTEGER,
	"key" TEXT NOT NULL,
	kind TEXT NOT NULL,
	operation TEXT NOT NULL,
	sizes TEXT,
	CONSTRAINT pk_scopes PRIMARY KEY (id),
	CONSTRAINT uq_scopes UNIQUE ("key"),
	CONSTRAINT fk_scopes_gpu_id FOREIGN KEY(gpu_id) REFERENCES gpus (id)
);
INSERT INTO "scopes" VALUES(1,'sm90',NULL,'sm90/dense/{"kernel": "made_up.py"}//','dense','{"kernel": "made_up.py"}',NULL);
INSERT INTO "scopes" VALUES(2,'sm90',1,'sm90/dense/{"kernel": "made_up.py"}/{"batch": 1, "k": 512, "m": 512, "n": 512}/1','dense','{"kernel": "made_up.py"}','{"batch": 1, "k": 512, "m": 512, "n": 512}');
CREATE TABLE screenings (
	id INTEGER NOT NULL,
	job_id INTEGER NOT NULL,
	scope_id INTEGER NOT NULL,
	rules_version INTEGER NOT NULL,
	rules_edition TEXT NOT NULL,
	family TEXT NOT NULL,
	verdicts TEXT NOT NULL,
	space JSON NOT NULL,
	counts JSON NOT NULL,
	CONSTRAINT pk_screenings PRIMARY KEY (id),
	CONSTRAINT fk_screenings_job_id FOREIGN KEY(job_id) REFERENCES jobs (id),
	CONSTRAINT fk_screenings_scope_id FOREIGN KEY(scope_id) REFERENCES scopes (id)
);
INSERT INTO "screenings" VALUES(1,1,1,0,'','made_up.py','eJyLjlYqzkgsSk3RzU3NzS+qVNJRUPIsUchLTU0pVijJz1fILU3O0AOJpqWWpxYpFJckpqcWK8XGcjEgga0AO8UT6g==','{"values": {"STAGES": [9]}, "defaults": {}}','{"shared-memory": 1}');
CREATE TABLE tiletune_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT tiletune_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "tiletune_version" VALUES('0003');
CREATE INDEX ix_builds_job ON builds (job_id, config_id);
CREATE INDEX ix_builds_scope ON builds (scope_id);
CREATE UNIQUE INDEX uq_failures_standing ON failures (config_id, scope_id, version) WHERE NOT superseded;
CREATE INDEX ix_finals_scope ON finals (scope_id);
CREATE INDEX ix_measurements_job ON measurements (job_id, config_id);
CREATE INDEX ix_measurements_superseded ON measurements (job_id) WHERE superseded;
CREATE INDEX ix_measurements_time ON measurements (scope_id, time_us);
CREATE UNIQUE INDEX uq_measurements_standing ON measurements (config_id, scope_id, fingerprint) WHERE NOT superseded;
CREATE INDEX ix_diagnoses_config ON diagnoses (config_id);
CREATE INDEX ix_screenings_scope ON screenings (scope_id);
CREATE INDEX ix_failures_job ON failures (job_id, config_id);
CREATE INDEX ix_failures_scope ON failures (scope_id);
COMMIT;
