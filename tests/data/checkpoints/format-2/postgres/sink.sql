CREATE TABLE public.counts (
    name text NOT NULL,
    items bigint NOT NULL
);
CREATE TABLE public.overdrawn (
    account bigint NOT NULL,
    balance bigint NOT NULL
);
CREATE TABLE public.penstock_markers (
    query_id text NOT NULL,
    sink text NOT NULL,
    target regclass NOT NULL,
    epoch bigint NOT NULL,
    run_id text NOT NULL,
    published_at timestamp with time zone DEFAULT now() NOT NULL
);
INSERT INTO public.counts VALUES ('a', 4);
INSERT INTO public.counts VALUES ('b', 4);
INSERT INTO public.overdrawn VALUES (1, -5);
INSERT INTO public.penstock_markers VALUES ('527e7041-a0df-487c-9086-373dd5ca0f94', 'sink-1', 'public.overdrawn', 1, 'dad47fda-313b-49b4-88ab-606bc4c8e984', '2026-12-31 22:53:36.551857+00');
INSERT INTO public.penstock_markers VALUES ('527e7041-a0df-487c-9086-373dd5ca0f94', 'sink-0', 'public.counts', 5, 'ba574ebb-52d7-4fac-bda3-414f9ce8b360', '2026-12-31 22:53:37.906287+00');
ALTER TABLE ONLY public.counts
    ADD CONSTRAINT counts_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.overdrawn
    ADD CONSTRAINT overdrawn_pkey PRIMARY KEY (account);
ALTER TABLE ONLY public.penstock_markers
    ADD CONSTRAINT penstock_markers_pkey PRIMARY KEY (query_id, sink);
