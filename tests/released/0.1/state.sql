BEGIN TRANSACTION;
CREATE TABLE accounts (
	starts_at DOUBLE NOT NULL, 
	ends_at DOUBLE NOT NULL, 
	site TEXT NOT NULL, 
	use TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	"group" TEXT NOT NULL, 
	core_hours DOUBLE NOT NULL, 
	money DOUBLE NOT NULL, 
	electricity DOUBLE NOT NULL, 
	kwh DOUBLE NOT NULL, 
	co2e_kg DOUBLE NOT NULL, 
	PRIMARY KEY (starts_at, ends_at, site, use, owner, "group")
);
INSERT INTO "accounts" VALUES(1711929600.0,1714521600.0,'hpc','idle','','',16.0,8.0,7.99999999999999877875e-02,1.59999999999999975575e-01,1.59999999999999968636e-02);
INSERT INTO "accounts" VALUES(1711929600.0,1714521600.0,'hpc','jobs','ann','cms',4.0,2.0,5.99999999999999908406e-02,1.19999999999999981681e-01,1.1999999999999998515e-02);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('4');
CREATE TABLE booked (
	digest BIGINT NOT NULL, 
	started_at DOUBLE NOT NULL, 
	PRIMARY KEY (digest)
);
INSERT INTO "booked" VALUES(-978314804044356157,1715386200.0);
CREATE TABLE cursors (
	schedd TEXT NOT NULL, 
	cursor TEXT NOT NULL, 
	PRIMARY KEY (schedd)
);
INSERT INTO "cursors" VALUES('schedd@lab','2 0 1798599060');
CREATE TABLE drones (
	name VARCHAR(128) NOT NULL, 
	site VARCHAR(64) NOT NULL, 
	shape VARCHAR(64) NOT NULL, 
	state VARCHAR(64) NOT NULL, 
	job_class VARCHAR(64) NOT NULL, 
	design VARCHAR(64) NOT NULL, 
	cores BIGINT NOT NULL, 
	memory_mb BIGINT NOT NULL, 
	disk_mb BIGINT NOT NULL, 
	gpus BIGINT NOT NULL, 
	held_cores BIGINT NOT NULL, 
	walltime_s BIGINT NOT NULL, 
	idle_exit_s BIGINT NOT NULL, 
	price DOUBLE NOT NULL, 
	requested_at DOUBLE NOT NULL, 
	submitted_at DOUBLE, 
	pending_at DOUBLE, 
	started_at DOUBLE, 
	joined_at DOUBLE, 
	ends_at DOUBLE, 
	ended_at DOUBLE, 
	missing_since DOUBLE, 
	standing BOOLEAN NOT NULL, 
	worked BOOLEAN NOT NULL, 
	reason TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	remote_id TEXT, 
	retiring TEXT, 
	outcome TEXT, 
	log TEXT, joules DOUBLE, energy_source TEXT, audited BOOLEAN DEFAULT 0 NOT NULL, ran_before_s DOUBLE DEFAULT '0' NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "drones" VALUES('lab.hpc.node.0000000002','hpc','node','ended','','',4,8192,1099511627776,0,4,3600,0,0.5,1799999940.0,1799999940.0,NULL,1715385600.0,NULL,NULL,1715403600.0,NULL,0,0,'','','1',NULL,'done','bye',NULL,NULL,0,0.0);
INSERT INTO "drones" VALUES('lab.hpc.node.88de38f7aa','hpc','node','ended','6ba659bc029a','43f79423c3eb',4,8192,1099511627776,0,4,3600,600,0.01,1.79859905699681520466e+09,1.79859905702573966979e+09,1798599000.0,1.79859905734421873096e+09,1.79859906099700641636e+09,1798602627.0,1.7985990683442187309e+09,NULL,0,1,'1 job, waiting up to 1s, would use 1 of its 4 cores at 0.01 per core-hour','COMPLETED','1','an admin drained it','done','drone: lab.hpc.node.88de38f7aa started on worker as process 28145
drone: its node is node1
drone: joined the pool after 4s
drone: draining
drone: a gap ends in -9s
drone: leaving: drained
drone: exit 0',NULL,NULL,0,0.0);
INSERT INTO "drones" VALUES('lab.hpc.node.c6777c19c5','hpc','node','serving','a33bb4ab3396','43f79423c3eb',4,8192,1099511627776,0,4,3600,600,0.01,1.79859907306470942498e+09,1.79859907312714982028e+09,1798599000.0,1.79859907366626524923e+09,1.7985990767507908344e+09,1798602643.0,NULL,NULL,0,1,'1 job, waiting up to 1s, would use 1 of its 4 cores at 0.01 per core-hour','RUNNING','2',NULL,NULL,NULL,NULL,NULL,0,0.0);
CREATE TABLE events (
	id INTEGER NOT NULL, 
	drone VARCHAR(128) NOT NULL, 
	at DOUBLE NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "events" VALUES(1,'lab.hpc.node.88de38f7aa',1.79859905699681520466e+09,'planned: 1 job, waiting up to 1s, would use 1 of its 4 cores at 0.01 per core-hour');
INSERT INTO "events" VALUES(2,'lab.hpc.node.88de38f7aa',1.79859905702573966979e+09,'submitted');
INSERT INTO "events" VALUES(3,'lab.hpc.node.88de38f7aa',1.79859905721077442163e+09,'is job 1 at hpc');
INSERT INTO "events" VALUES(4,'lab.hpc.node.88de38f7aa',1.79859905739493393895e+09,'pending');
INSERT INTO "events" VALUES(5,'lab.hpc.node.88de38f7aa',1.79859905834421873087e+09,'booting');
INSERT INTO "events" VALUES(6,'lab.hpc.node.88de38f7aa',1.79859906099700641636e+09,'serving');
INSERT INTO "events" VALUES(7,'lab.hpc.node.88de38f7aa',1.7985990644083170891e+09,'drained by root on the socket (process 25905)');
INSERT INTO "events" VALUES(8,'lab.hpc.node.88de38f7aa',1.7985990644083170891e+09,'told to go: an admin drained it');
INSERT INTO "events" VALUES(9,'lab.hpc.node.88de38f7aa',1.7985990644083170891e+09,'draining');
INSERT INTO "events" VALUES(10,'lab.hpc.node.88de38f7aa',1.79859906854364037516e+09,'ended, done: COMPLETED');
INSERT INTO "events" VALUES(11,'lab.hpc.node.c6777c19c5',1.79859907306470942498e+09,'planned: 1 job, waiting up to 1s, would use 1 of its 4 cores at 0.01 per core-hour');
INSERT INTO "events" VALUES(12,'lab.hpc.node.c6777c19c5',1.79859907312714982028e+09,'submitted');
INSERT INTO "events" VALUES(13,'lab.hpc.node.c6777c19c5',1.79859907344723343844e+09,'is job 2 at hpc');
INSERT INTO "events" VALUES(14,'lab.hpc.node.c6777c19c5',1.79859907363343548775e+09,'pending');
INSERT INTO "events" VALUES(15,'lab.hpc.node.c6777c19c5',1.79859907466626524927e+09,'booting');
INSERT INTO "events" VALUES(16,'lab.hpc.node.c6777c19c5',1.7985990767507908344e+09,'serving');
CREATE TABLE files (
	name TEXT NOT NULL, 
	written_at DOUBLE NOT NULL, 
	data BLOB NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE lease (
	epoch BIGINT NOT NULL, 
	holder TEXT NOT NULL, 
	session TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (epoch)
);
CREATE TABLE notes (
	"key" VARCHAR(128) NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "notes" VALUES('instance','"lab"');
INSERT INTO "notes" VALUES('sites','{"hpc":{"config":{"backend":"slurm","ssh":{"host":"127.0.0.1","port":23683,"user":"nobody","key_file":"/srv/lab/ssh/id","certificate_file":null,"totp_file":null,"known_hosts":"/srv/lab/ssh/known_hosts","other_hosts":[],"jump":null,"config_file":null,"agent":null,"command_on_stdin":false,"commands":"marked"},"rest":null,"pbs":null,"htcondor":null,"ec2":null,"openstack":null,"kubernetes":null,"tardis":null,"command_dir":null,"work_dir":null,"timeout":60,"limits":{"cores":4,"drones":null,"pending":200},"budget":{"amount":5000.0,"core_hours":null,"per":"month","from":null,"until":null},"downtimes":[],"groups":[],"min_drones":0,"options":{},"drone":{"token_file":null,"signing_key":null,"condor_dir":null,"condor_tarball":null,"relay":null,"scratch_dir":null,"setup":null,"command":null,"idle_exit":null,"boot":null,"boot_timeout":null,"apptainer":null,"image_cache":null,"image_refresh":null,"binds":null,"cvmfs":null,"cvmfsexec":null,"container":null,"container_binds":null,"check_timeout":null,"condor_config":{}},"speed":null,"pue":1.2,"carbon":null,"electricity":null,"power":null,"data":null,"twin":{"speed":1.0,"boot":60,"queue_wait":null,"boot_failures":0.0,"preempt_every":null,"outages":null,"forecast_error":0.0,"feed_outages":null,"near":null,"far":null},"shapes":{"node":{"memory":8192,"disk":null,"gpus":0,"nodes":1,"price":0.01,"gpu_price":0.0,"watts":{"idle":5.0,"busy":15.0},"speed":null,"fill_energy":null,"arch":"X86_64","os":null,"attributes":{},"options":{"partition":"batch"},"drone":{"token_file":null,"signing_key":null,"condor_dir":null,"condor_tarball":null,"relay":null,"scratch_dir":null,"setup":null,"command":null,"idle_exit":null,"boot":null,"boot_timeout":null,"apptainer":null,"image_cache":null,"image_refresh":null,"binds":null,"cvmfs":null,"cvmfsexec":null,"container":null,"container_binds":null,"check_timeout":null,"condor_config":{}},"cores":4,"walltime":3600,"least_walltime_s":null}}},"first_seen_at":1798599054.3372061,"error":null,"downtimes":{}},"spare":{"config":{"backend":"slurm","ssh":{"host":"127.0.0.1","port":23683,"user":"nobody","key_file":"/srv/lab/ssh/id","certificate_file":null,"totp_file":null,"known_hosts":"/srv/lab/ssh/known_hosts","other_hosts":[],"jump":null,"config_file":null,"agent":null,"command_on_stdin":false,"commands":"marked"},"rest":null,"pbs":null,"htcondor":null,"ec2":null,"openstack":null,"kubernetes":null,"tardis":null,"command_dir":null,"work_dir":null,"timeout":60,"limits":{"cores":0,"drones":null,"pending":200},"budget":{"amount":5000.0,"core_hours":null,"per":"month","from":null,"until":null},"downtimes":[],"groups":[],"min_drones":0,"options":{},"drone":{"token_file":null,"signing_key":null,"condor_dir":null,"condor_tarball":null,"relay":null,"scratch_dir":null,"setup":null,"command":null,"idle_exit":null,"boot":null,"boot_timeout":null,"apptainer":null,"image_cache":null,"image_refresh":null,"binds":null,"cvmfs":null,"cvmfsexec":null,"container":null,"container_binds":null,"check_timeout":null,"condor_config":{}},"speed":null,"pue":1.2,"carbon":null,"electricity":null,"power":null,"data":null,"twin":{"speed":1.0,"boot":60,"queue_wait":null,"boot_failures":0.0,"preempt_every":null,"outages":null,"forecast_error":0.0,"feed_outages":null,"near":null,"far":null},"shapes":{"node":{"memory":8192,"disk":null,"gpus":0,"nodes":1,"price":0.01,"gpu_price":0.0,"watts":{"idle":5.0,"busy":15.0},"speed":null,"fill_energy":null,"arch":"X86_64","os":null,"attributes":{},"options":{"partition":"batch"},"drone":{"token_file":null,"signing_key":null,"condor_dir":null,"condor_tarball":null,"relay":null,"scratch_dir":null,"setup":null,"command":null,"idle_exit":null,"boot":null,"boot_timeout":null,"apptainer":null,"image_cache":null,"image_refresh":null,"binds":null,"cvmfs":null,"cvmfsexec":null,"container":null,"container_binds":null,"check_timeout":null,"condor_config":{}},"cores":4,"walltime":3600,"least_walltime_s":null}}},"first_seen_at":1798599054.3372061,"error":null,"downtimes":{}}}');
INSERT INTO "notes" VALUES('health','{"failing":{},"differing":{},"shunned":{},"full":{}}');
INSERT INTO "notes" VALUES('warnings','[]');
INSERT INTO "notes" VALUES('throughput','{"near":{},"far":{}}');
INSERT INTO "notes" VALUES('trained','true');
INSERT INTO "notes" VALUES('sick_nodes','{}');
INSERT INTO "notes" VALUES('start_by','{}');
INSERT INTO "notes" VALUES('holds','{"sites":{"spare":{"by":"root on the socket (process 25905)","at":1798599055.674544,"reason":"new kernel","drain":false}},"drones":{}}');
INSERT INTO "notes" VALUES('start_times','{"sites":{"hpc":{"usual_s":0.34845478244351163,"last_s":0.6015558242797852,"last_requested_at":1798599073.0647094,"weight_s":3616.322046518326,"started_at":1798599073.6662652,"joined_at":1798599076.7507908,"boot_s":3.539135265350342}}}');
INSERT INTO "notes" VALUES('memory','{"predicted at":1798598700.0}');
INSERT INTO "notes" VALUES('deferred','{"jobs":1,"next_at":1798628400}');
CREATE TABLE rates (
	series TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	value DOUBLE NOT NULL, 
	PRIMARY KEY (series, at)
);
INSERT INTO "rates" VALUES('hpc pue',1711929600.0,2.0);
INSERT INTO "rates" VALUES('hpc carbon',1711929600.0,100.0);
INSERT INTO "rates" VALUES('hpc electricity',1711929600.0,0.5);
INSERT INTO "rates" VALUES('hpc/node idle_watts',1711929600.0,5.0);
INSERT INTO "rates" VALUES('hpc/node busy_watts',1711929600.0,15.0);
INSERT INTO "rates" VALUES('hpc pue',1.79859905472344326973e+09,1.2);
INSERT INTO "rates" VALUES('hpc carbon',1.79859905472344326973e+09,300.0);
INSERT INTO "rates" VALUES('hpc electricity',1.79859905472344326973e+09,0.25);
INSERT INTO "rates" VALUES('spare pue',1715385600.0,1.2);
INSERT INTO "rates" VALUES('spare carbon',1715385600.0,300.0);
INSERT INTO "rates" VALUES('spare electricity',1715385600.0,0.25);
INSERT INTO "rates" VALUES('spare/node idle_watts',1715385600.0,5.0);
INSERT INTO "rates" VALUES('spare/node busy_watts',1715385600.0,15.0);
INSERT INTO "rates" VALUES('until',0.0,1.79859905472344326973e+09);
CREATE TABLE runs (
	job TEXT NOT NULL, 
	started_at DOUBLE NOT NULL, 
	submission TEXT NOT NULL, 
	shape TEXT NOT NULL, 
	drone TEXT NOT NULL, 
	ended_at DOUBLE NOT NULL, 
	finished BOOLEAN NOT NULL, 
	cpu_s DOUBLE, 
	joules DOUBLE, 
	energy_source TEXT, name TEXT, node TEXT, account TEXT, exit_code BIGINT, exit_signal BIGINT, bytes_in BIGINT, bytes_out BIGINT, queued_at DOUBLE, read_s DOUBLE, 
	PRIMARY KEY (job, started_at)
);
INSERT INTO "runs" VALUES('schedd@lab#2.0#1798599056',1798599060.0,'{"owner":"ann","group":"cms","executable":"9e1488127341","words":"5feceb66ffc8","numbers":[1.0],"cores":1,"memory_mb":0,"gpus":0,"declared_s":null,"reduced":null}','hpc/node','lab.hpc.node.88de38f7aa',1798599063.0,1,0.0,15.0,'modelled',NULL,'worker','nobody',0,NULL,43888,0,1798599056.0,NULL);
CREATE TABLE samples (
	step_s INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (step_s, at)
);
INSERT INTO "samples" VALUES(30,1798599030.0,'{"waiting":3.9878525733947754,"deferred":0.0,"busy":0.05359029769897461,"idle":8.27267599105835,"pending":3.6864728927612305,"seconds":5.253800630569458}');
INSERT INTO "samples" VALUES(30,1798599060.0,'{"waiting":33.63144326210022,"deferred":0.0,"busy":14.514827966690063,"idle":48.11337065696716,"pending":3.215707778930664,"seconds":21.90265154838562}');
INSERT INTO "samples" VALUES(3600,1798596000.0,'{"waiting":37.619295835494995,"deferred":0.0,"busy":14.568418264389038,"idle":56.38604664802551,"pending":6.9021806716918945,"seconds":27.156452178955078}');
INSERT INTO "samples" VALUES(600,1798599000.0,'{"waiting":37.619295835494995,"deferred":0.0,"busy":14.568418264389038,"idle":56.38604664802551,"pending":6.9021806716918945,"seconds":27.156452178955078}');
INSERT INTO "samples" VALUES(21600,1798588800.0,'{"waiting":37.619295835494995,"deferred":0.0,"busy":14.568418264389038,"idle":56.38604664802551,"pending":6.9021806716918945,"seconds":27.156452178955078}');
CREATE TABLE sightings (
	job TEXT NOT NULL, 
	started_at DOUBLE NOT NULL, 
	drone TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	"group" TEXT NOT NULL, 
	cores BIGINT NOT NULL, 
	gpus BIGINT NOT NULL, 
	ended_at DOUBLE NOT NULL, 
	PRIMARY KEY (job, started_at)
);
INSERT INTO "sightings" VALUES('schedd@lab#2.0#1798599056',1798599060.0,'lab.hpc.node.88de38f7aa','ann','cms',1,0,1.7985990629858851433e+09);
INSERT INTO "sightings" VALUES('schedd@lab#4.0#1798599072',1798599076.0,'lab.hpc.node.c6777c19c5','nobody','',1,0,0.0);
INSERT INTO "sightings" VALUES('schedd@lab#5.0#1798599078',1798599080.0,'lab.hpc.node.c6777c19c5','nobody','',3,0,0.0);
CREATE TABLE spending (
	site TEXT NOT NULL, 
	starts_at DOUBLE NOT NULL, 
	ends_at DOUBLE NOT NULL, 
	core_hours DOUBLE NOT NULL, 
	money DOUBLE NOT NULL, 
	PRIMARY KEY (site, starts_at, ends_at)
);
INSERT INTO "spending" VALUES('hpc',1711929600.0,1712016000.0,20.0,10.0);
CREATE TABLE usage (
	drone TEXT NOT NULL, 
	day DOUBLE NOT NULL, 
	owner TEXT NOT NULL, 
	"group" TEXT NOT NULL, 
	held_s DOUBLE NOT NULL, 
	held_carbon DOUBLE NOT NULL, 
	held_price DOUBLE NOT NULL, 
	busy_s DOUBLE NOT NULL, 
	busy_carbon DOUBLE NOT NULL, 
	busy_price DOUBLE NOT NULL, 
	PRIMARY KEY (drone, day, owner, "group")
);
INSERT INTO "usage" VALUES('lab.hpc.node.0000000002',1715385600.0,'ann','cms',14400.0,1440000.0,7200.0,14400.0,1440000.0,7200.0);
CREATE INDEX drones_by_end ON drones (site, ended_at);
CREATE INDEX ix_events_drone ON events (drone);
CREATE INDEX runs_by_end ON runs (ended_at);
CREATE INDEX runs_by_drone ON runs (drone, energy_source);
CREATE INDEX drones_by_request ON drones (requested_at);
CREATE INDEX booked_by_start ON booked (started_at);
CREATE INDEX sightings_by_drone ON sightings (drone);
CREATE INDEX drones_by_audit ON drones (audited, name);
CREATE INDEX runs_by_account ON runs (account, ended_at);
COMMIT;
