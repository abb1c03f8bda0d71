function mpc = three_bus
% A small case to copy and edit. The cheap unit at bus 10 is held back by the rating of the line to bus 30.
mpc.version = '2';
mpc.baseMVA = 100;

%	bus	type	Pd	Qd	Gs	Bs	area	Vm	Va	kV	zone	Vmax	Vmin
mpc.bus = [
	10	3	0	0	0	0	1	1	0	230	1	1.05	0.95;
	20	2	40	10	0	0	1	1	0	230	1	1.05	0.95;
	30	1	150	40	0	0	1	1	0	230	1	1.05	0.95;
];

%	bus	Pg	Qg	Qmax	Qmin	Vg	mBase	status	Pmax	Pmin
mpc.gen = [
	10	0	0	100	-100	1	100	1	250	0;
	20	0	0	100	-100	1	100	1	150	0;
];

%	from	to	r	x	b	rateA	rateB	rateC	tap	shift	status	angmin	angmax
mpc.branch = [
	10	20	0.01	0.08	0.02	120	0	0	0	0	1	-30	30;
	10	30	0.01	0.08	0.02	100	0	0	0	0	1	-30	30;
	20	30	0.01	0.08	0.02	120	0	0	0	0	1	-30	30;
];

%	model	startup	shutdown	n	c2	c1	c0
mpc.gencost = [
	2	0	0	3	0.01	20	0;
	2	0	0	3	0.02	45	0;
];
