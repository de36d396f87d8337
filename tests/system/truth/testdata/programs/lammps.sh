# LAMMPS on Open MPI: two ranks of molecular dynamics
run() {
	cat >melt.in <<-'LAMMPS'
		lattice fcc 0.8442
		region box block 0 24 0 24 0 24
		create_box 1 box
		create_atoms 1 box
		mass 1 1.0
		pair_style lj/cut 2.5
		pair_coeff 1 1 1.0 1.0
		run 0
	LAMMPS
	mpirun.openmpi --mca ras ^slurm --mca plm isolated --mca pml ob1 --mca btl self,vader \
		--mca oob_tcp_if_include lo --oversubscribe -n 2 lmp -in melt.in
}
