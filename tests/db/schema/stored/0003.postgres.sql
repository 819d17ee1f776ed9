SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.builds (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    scope_id bigint NOT NULL,
    config_id text NOT NULL COLLATE pg_catalog."C",
    fingerprint text NOT NULL,
    compiler text NOT NULL,
    binary_hash text NOT NULL,
    registers bigint NOT NULL,
    spill_bytes bigint NOT NULL,
    shared_bytes bigint NOT NULL,
    integer_ops_per_mma double precision
);
CREATE SEQUENCE public.builds_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.builds_id_seq OWNED BY public.builds.id;
CREATE TABLE public.configs (
    id text NOT NULL COLLATE pg_catalog."C",
    family text NOT NULL,
    knobs_json text NOT NULL
);
CREATE TABLE public.descriptions (
    id bigint NOT NULL,
    scope_id bigint NOT NULL,
    config_id text NOT NULL COLLATE pg_catalog."C",
    rules_edition text NOT NULL,
    fields json NOT NULL
);
CREATE SEQUENCE public.descriptions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.descriptions_id_seq OWNED BY public.descriptions.id;
CREATE TABLE public.diagnoses (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    scope_id bigint NOT NULL,
    config_id text NOT NULL COLLATE pg_catalog."C",
    version text NOT NULL,
    diagnosis json NOT NULL
);
CREATE SEQUENCE public.diagnoses_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.diagnoses_id_seq OWNED BY public.diagnoses.id;
CREATE TABLE public.explanations (
    id bigint NOT NULL,
    digest text NOT NULL,
    cause text NOT NULL,
    reason text NOT NULL,
    fix text NOT NULL,
    evidence json NOT NULL
);
CREATE SEQUENCE public.explanations_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.explanations_id_seq OWNED BY public.explanations.id;
CREATE TABLE public.failures (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    scope_id bigint NOT NULL,
    config_id text NOT NULL COLLATE pg_catalog."C",
    explanation_id bigint NOT NULL,
    status text NOT NULL,
    version text NOT NULL,
    compiler text,
    driver text,
    superseded boolean NOT NULL,
    failed_at timestamp without time zone
);
CREATE SEQUENCE public.failures_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.failures_id_seq OWNED BY public.failures.id;
CREATE TABLE public.finals (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    scope_id bigint NOT NULL,
    time_us double precision,
    spread_us double precision,
    samples_us json,
    driver text,
    card text,
    clock_mhz double precision,
    power_limit_w double precision,
    measured_at timestamp without time zone NOT NULL,
    in_context boolean,
    back_to_back_us double precision,
    energy_j double precision,
    CONSTRAINT ck_finals_positive_time CHECK ((time_us > (0)::double precision))
);
CREATE SEQUENCE public.finals_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.finals_id_seq OWNED BY public.finals.id;
CREATE TABLE public.gpus (
    id bigint NOT NULL,
    name text NOT NULL,
    sm_count bigint NOT NULL,
    clock_mhz double precision NOT NULL,
    memory_gb_per_s double precision NOT NULL
);
CREATE SEQUENCE public.gpus_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.gpus_id_seq OWNED BY public.gpus.id;
CREATE TABLE public.jobs (
    id bigint NOT NULL,
    uid text NOT NULL,
    state text NOT NULL,
    request json NOT NULL,
    claims bigint NOT NULL,
    host text,
    pid bigint,
    cancel_requested boolean NOT NULL,
    started_at timestamp without time zone NOT NULL,
    heartbeat_at timestamp without time zone,
    ended_at timestamp without time zone,
    gpu text,
    progress json,
    checkpoint json,
    error text
);
CREATE SEQUENCE public.jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.jobs_id_seq OWNED BY public.jobs.id;
CREATE TABLE public.kernels (
    scope_id bigint NOT NULL,
    path text,
    fingerprint text NOT NULL,
    rules_edition text NOT NULL,
    files json NOT NULL,
    knobs json NOT NULL,
    baseline json NOT NULL
);
CREATE TABLE public.measurements (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    scope_id bigint NOT NULL,
    config_id text NOT NULL COLLATE pg_catalog."C",
    fingerprint text NOT NULL,
    compiler text NOT NULL,
    driver text NOT NULL,
    time_us double precision NOT NULL,
    spread_us double precision NOT NULL,
    samples_us json NOT NULL,
    card text,
    clock_mhz double precision,
    power_limit_w double precision,
    superseded boolean NOT NULL,
    measured_at timestamp without time zone NOT NULL,
    in_context boolean,
    CONSTRAINT ck_measurements_positive_time CHECK ((time_us > (0)::double precision))
);
CREATE SEQUENCE public.measurements_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.measurements_id_seq OWNED BY public.measurements.id;
CREATE TABLE public.receipts (
    writer text NOT NULL,
    serial bigint NOT NULL
);
CREATE TABLE public.retimings (
    id bigint NOT NULL,
    final_id bigint NOT NULL,
    measurement_id bigint NOT NULL,
    time_us double precision NOT NULL,
    spread_us double precision NOT NULL,
    samples_us json NOT NULL,
    in_context boolean,
    back_to_back_us double precision,
    energy_j double precision,
    CONSTRAINT ck_retimings_positive_time CHECK ((time_us > (0)::double precision))
);
CREATE SEQUENCE public.retimings_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.retimings_id_seq OWNED BY public.retimings.id;
CREATE TABLE public.scopes (
    id bigint NOT NULL,
    arch text NOT NULL,
    gpu_id bigint,
    key text NOT NULL,
    kind text NOT NULL,
    operation text NOT NULL,
    sizes text
);
CREATE SEQUENCE public.scopes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.scopes_id_seq OWNED BY public.scopes.id;
CREATE TABLE public.screenings (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    scope_id bigint NOT NULL,
    rules_version bigint NOT NULL,
    rules_edition text NOT NULL,
    family text NOT NULL,
    verdicts text NOT NULL,
    space json NOT NULL,
    counts json NOT NULL
);
CREATE SEQUENCE public.screenings_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.screenings_id_seq OWNED BY public.screenings.id;
CREATE TABLE public.tiletune_version (
    version_num character varying(32) NOT NULL
);
ALTER TABLE ONLY public.builds ALTER COLUMN id SET DEFAULT nextval('public.builds_id_seq'::regclass);
ALTER TABLE ONLY public.descriptions ALTER COLUMN id SET DEFAULT nextval('public.descriptions_id_seq'::regclass);
ALTER TABLE ONLY public.diagnoses ALTER COLUMN id SET DEFAULT nextval('public.diagnoses_id_seq'::regclass);
ALTER TABLE ONLY public.explanations ALTER COLUMN id SET DEFAULT nextval('public.explanations_id_seq'::regclass);
ALTER TABLE ONLY public.failures ALTER COLUMN id SET DEFAULT nextval('public.failures_id_seq'::regclass);
ALTER TABLE ONLY public.finals ALTER COLUMN id SET DEFAULT nextval('public.finals_id_seq'::regclass);
ALTER TABLE ONLY public.gpus ALTER COLUMN id SET DEFAULT nextval('public.gpus_id_seq'::regclass);
ALTER TABLE ONLY public.jobs ALTER COLUMN id SET DEFAULT nextval('public.jobs_id_seq'::regclass);
ALTER TABLE ONLY public.measurements ALTER COLUMN id SET DEFAULT nextval('public.measurements_id_seq'::regclass);
ALTER TABLE ONLY public.retimings ALTER COLUMN id SET DEFAULT nextval('public.retimings_id_seq'::regclass);
ALTER TABLE ONLY public.scopes ALTER COLUMN id SET DEFAULT nextval('public.scopes_id_seq'::regclass);
ALTER TABLE ONLY public.screenings ALTER COLUMN id SET DEFAULT nextval('public.screenings_id_seq'::regclass);
INSERT INTO public.builds VALUES (1, 1, 1, '222222222222', 'source', 'NVRTC', 'binary', 168, 0, 1024, NULL);
INSERT INTO public.builds VALUES (2, 1, 1, '333333333333', 'source', 'NVRTC', 'binary', 168, 0, 1024, NULL);
INSERT INTO public.configs VALUES ('222222222222', 'made_up.py', '{"STAGES": 2}');
INSERT INTO public.configs VALUES ('333333333333', 'made_up.py', '{"STAGES": 3}');
INSERT INTO public.descriptions VALUES (1, 1, '222222222222', 'rules', '{"stages": 2}');
INSERT INTO public.descriptions VALUES (2, 1, '333333333333', 'rules', '{"stages": 3}');
INSERT INTO public.diagnoses VALUES (1, 1, 2, '333333333333', 'source', '{"summary": "Made up."}');
INSERT INTO public.explanations VALUES (1, '735b319066affcb5ca967a0ca50be501', 'cudaErrorIllegalAddress', 'It crashed.', 'mend it', '{}');
INSERT INTO public.failures VALUES (1, 1, 2, '333333333333', 1, 'fault', 'source', 'NVRTC', 'no driver', false, '2026-12-30 07:27:00.487021');
INSERT INTO public.finals VALUES (1, 1, 2, 15, 0, '[15.0]', '580', 'GPU-0', 1980, 700, '2026-12-30 07:27:00.5086', true, NULL, NULL);
INSERT INTO public.gpus VALUES (1, 'Stand-in GPU', 4, 4000, 1000);
INSERT INTO public.jobs VALUES (1, 'e60af900491047d0900a9ec58d9180c2', 'done', '{"problems": ["512x512x512 bf16"], "strategy": "tpe"}', 1, 'localhost', 21639, false, '2026-12-30 07:27:00.375934', '2026-12-30 07:27:00.375934', '2026-12-30 07:27:00.521834', 'Stand-in GPU', NULL, NULL, NULL);
INSERT INTO public.kernels VALUES (1, 'made_up.py', 'source', 'rules', '{}', '{"STAGES": [2, 3, 9]}', '{"STAGES": 2}');
INSERT INTO public.measurements VALUES (1, 1, 2, '222222222222', 'source', 'NVRTC', '580', 11, 1, '[10, 11, 12]', 'GPU-0', 1980, 700, false, '2026-12-30 07:27:00.455869', true);
INSERT INTO public.measurements VALUES (2, 1, 2, '333333333333', 'source', 'NVRTC', '580', 11, 1, '[10, 11, 12]', 'GPU-0', 1980, 700, true, '2026-12-30 07:27:00.482552', true);
INSERT INTO public.receipts VALUES ('25241927c55f4eea8d2ddb4c5436cc58/21639', 13);
INSERT INTO public.retimings VALUES (1, 1, 1, 12.5, 0, '[12.5]', true, 11.5, 0.005);
INSERT INTO public.scopes VALUES (1, 'sm90', NULL, 'sm90/dense/{"kernel": "made_up.py"}//', 'dense', '{"kernel": "made_up.py"}', NULL);
INSERT INTO public.scopes VALUES (2, 'sm90', 1, 'sm90/dense/{"kernel": "made_up.py"}/{"batch": 1, "k": 512, "m": 512, "n": 512}/1', 'dense', '{"kernel": "made_up.py"}', '{"batch": 1, "k": 512, "m": 512, "n": 512}');
INSERT INTO public.screenings VALUES (1, 1, 1, 0, '', 'made_up.py', 'eJyLjlYqzkgsSk3RzU3NzS+qVNJRUPIsUchLTU0pVijJz1fILU3O0AOJpqWWpxYpFJckpqcWK8XGcjEgga0AO8UT6g==', '{"values": {"STAGES": [9]}, "defaults": {}}', '{"shared-memory": 1}');
INSERT INTO public.tiletune_version VALUES ('0003');
SELECT pg_catalog.setval('public.builds_id_seq', 2, true);
SELECT pg_catalog.setval('public.descriptions_id_seq', 2, true);
SELECT pg_catalog.setval('public.diagnoses_id_seq', 1, true);
SELECT pg_catalog.setval('public.explanations_id_seq', 1, true);
SELECT pg_catalog.setval('public.failures_id_seq', 1, true);
SELECT pg_catalog.setval('public.finals_id_seq', 1, true);
SELECT pg_catalog.setval('public.gpus_id_seq', 1, true);
SELECT pg_catalog.setval('public.jobs_id_seq', 1, true);
SELECT pg_catalog.setval('public.measurements_id_seq', 2, true);
SELECT pg_catalog.setval('public.retimings_id_seq', 1, true);
SELECT pg_catalog.setval('public.scopes_id_seq', 2, true);
SELECT pg_catalog.setval('public.screenings_id_seq', 1, true);
ALTER TABLE ONLY public.builds
    ADD CONSTRAINT pk_builds PRIMARY KEY (id);
ALTER TABLE ONLY public.configs
    ADD CONSTRAINT pk_configs PRIMARY KEY (id);
ALTER TABLE ONLY public.descriptions
    ADD CONSTRAINT pk_descriptions PRIMARY KEY (id);
ALTER TABLE ONLY public.diagnoses
    ADD CONSTRAINT pk_diagnoses PRIMARY KEY (id);
ALTER TABLE ONLY public.explanations
    ADD CONSTRAINT pk_explanations PRIMARY KEY (id);
ALTER TABLE ONLY public.failures
    ADD CONSTRAINT pk_failures PRIMARY KEY (id);
ALTER TABLE ONLY public.finals
    ADD CONSTRAINT pk_finals PRIMARY KEY (id);
ALTER TABLE ONLY public.gpus
    ADD CONSTRAINT pk_gpus PRIMARY KEY (id);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT pk_jobs PRIMARY KEY (id);
ALTER TABLE ONLY public.kernels
    ADD CONSTRAINT pk_kernels PRIMARY KEY (scope_id);
ALTER TABLE ONLY public.measurements
    ADD CONSTRAINT pk_measurements PRIMARY KEY (id);
ALTER TABLE ONLY public.receipts
    ADD CONSTRAINT pk_receipts PRIMARY KEY (writer);
ALTER TABLE ONLY public.retimings
    ADD CONSTRAINT pk_retimings PRIMARY KEY (id);
ALTER TABLE ONLY public.scopes
    ADD CONSTRAINT pk_scopes PRIMARY KEY (id);
ALTER TABLE ONLY public.screenings
    ADD CONSTRAINT pk_screenings PRIMARY KEY (id);
ALTER TABLE ONLY public.tiletune_version
    ADD CONSTRAINT tiletune_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.builds
    ADD CONSTRAINT uq_builds UNIQUE (config_id, scope_id, fingerprint, compiler);
ALTER TABLE ONLY public.descriptions
    ADD CONSTRAINT uq_descriptions UNIQUE (config_id, scope_id, rules_edition);
ALTER TABLE ONLY public.explanations
    ADD CONSTRAINT uq_explanations UNIQUE (digest);
ALTER TABLE ONLY public.gpus
    ADD CONSTRAINT uq_gpus UNIQUE (name, sm_count);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT uq_jobs UNIQUE (uid);
ALTER TABLE ONLY public.retimings
    ADD CONSTRAINT uq_retimings UNIQUE (final_id, measurement_id);
ALTER TABLE ONLY public.scopes
    ADD CONSTRAINT uq_scopes UNIQUE (key);
CREATE INDEX ix_builds_job ON public.builds USING btree (job_id, config_id);
CREATE INDEX ix_builds_scope ON public.builds USING btree (scope_id);
CREATE INDEX ix_diagnoses_config ON public.diagnoses USING btree (config_id);
CREATE INDEX ix_failures_job ON public.failures USING btree (job_id, config_id);
CREATE INDEX ix_failures_scope ON public.failures USING btree (scope_id);
CREATE INDEX ix_finals_scope ON public.finals USING btree (scope_id);
CREATE INDEX ix_measurements_job ON public.measurements USING btree (job_id, config_id);
CREATE INDEX ix_measurements_superseded ON public.measurements USING btree (job_id) WHERE superseded;
CREATE INDEX ix_measurements_time ON public.measurements USING btree (scope_id, time_us);
CREATE INDEX ix_screenings_scope ON public.screenings USING btree (scope_id);
CREATE UNIQUE INDEX uq_failures_standing ON public.failures USING btree (config_id, scope_id, version) WHERE (NOT superseded);
CREATE UNIQUE INDEX uq_measurements_standing ON public.measurements USING btree (config_id, scope_id, fingerprint) WHERE (NOT superseded);
ALTER TABLE ONLY public.builds
    ADD CONSTRAINT fk_builds_config_id FOREIGN KEY (config_id) REFERENCES public.configs(id);
ALTER TABLE ONLY public.builds
    ADD CONSTRAINT fk_builds_job_id FOREIGN KEY (job_id) REFERENCES public.jobs(id);
ALTER TABLE ONLY public.builds
    ADD CONSTRAINT fk_builds_scope_id FOREIGN KEY (scope_id) REFERENCES public.scopes(id);
ALTER TABLE ONLY public.descriptions
    ADD CONSTRAINT fk_descriptions_config_id FOREIGN KEY (config_id) REFERENCES public.configs(id);
ALTER TABLE ONLY public.descriptions
    ADD CONSTRAINT fk_descriptions_scope_id FOREIGN KEY (scope_id) REFERENCES public.scopes(id);
ALTER TABLE ONLY public.diagnoses
    ADD CONSTRAINT fk_diagnoses_config_id FOREIGN KEY (config_id) REFERENCES public.configs(id);
ALTER TABLE ONLY public.diagnoses
    ADD CONSTRAINT fk_diagnoses_job_id FOREIGN KEY (job_id) REFERENCES public.jobs(id);
ALTER TABLE ONLY public.diagnoses
    ADD CONSTRAINT fk_diagnoses_scope_id FOREIGN KEY (scope_id) REFERENCES public.scopes(id);
ALTER TABLE ONLY public.failures
    ADD CONSTRAINT fk_failures_config_id FOREIGN KEY (config_id) REFERENCES public.configs(id);
ALTER TABLE ONLY public.failures
    ADD CONSTRAINT fk_failures_explanation_id FOREIGN KEY (explanation_id) REFERENCES public.explanations(id);
ALTER TABLE ONLY public.failures
    ADD CONSTRAINT fk_failures_job_id FOREIGN KEY (job_id) REFERENCES public.jobs(id);
ALTER TABLE ONLY public.failures
    ADD CONSTRAINT fk_failures_scope_id FOREIGN KEY (scope_id) REFERENCES public.scopes(id);
ALTER TABLE ONLY public.finals
    ADD CONSTRAINT fk_finals_job_id FOREIGN KEY (job_id) REFERENCES public.jobs(id);
ALTER TABLE ONLY public.finals
    ADD CONSTRAINT fk_finals_scope_id FOREIGN KEY (scope_id) REFERENCES public.scopes(id);
ALTER TABLE ONLY public.kernels
    ADD CONSTRAINT fk_kernels_scope_id FOREIGN KEY (scope_id) REFERENCES public.scopes(id);
ALTER TABLE ONLY public.measurements
    ADD CONSTRAINT fk_measurements_config_id FOREIGN KEY (config_id) REFERENCES public.configs(id);
ALTER TABLE ONLY public.measurements
    ADD CONSTRAINT fk_measurements_job_id FOREIGN KEY (job_id) REFERENCES public.jobs(id);
ALTER TABLE ONLY public.measurements
    ADD CONSTRAINT fk_measurements_scope_id FOREIGN KEY (scope_id) REFERENCES public.scopes(id);
ALTER TABLE ONLY public.retimings
    ADD CONSTRAINT fk_retimings_final_id FOREIGN KEY (final_id) REFERENCES public.finals(id);
ALTER TABLE ONLY public.retimings
    ADD CONSTRAINT fk_retimings_measurement_id FOREIGN KEY (measurement_id) REFERENCES public.measurements(id);
ALTER TABLE ONLY public.scopes
    ADD CONSTRAINT fk_scopes_gpu_id FOREIGN KEY (gpu_id) REFERENCES public.gpus(id);
ALTER TABLE ONLY public.screenings
    ADD CONSTRAINT fk_screenings_job_id FOREIGN KEY (job_id) REFERENCES public.jobs(id);
ALTER TABLE ONLY public.screenings
    ADD CONSTRAINT fk_screenings_scope_id FOREIGN KEY (scope_id) REFERENCES public.scopes(id);
