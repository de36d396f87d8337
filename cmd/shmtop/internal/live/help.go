package live

// meanings pairs each column title or mark with its explanation in the help.
var meanings = [][2]string{
	{titleTotal, "the job's fair share of the node's memory; it adds up over jobs"},
	{titleNeed, "what the job cannot do without; limits and the graph use this"},
	{titleRSS, "what adding up top or ps gives: shared pages once per process"},
	{titleSaves, "what sharing saves: the sum of RSS less the sum of PSS"},
	{titleFullness, "need against the job's limit, or against RAM; ! from 90%"},
	{"≥ ?", "a lower bound, and unknown; open the job to see why"},
}

func helpSections(width int) []section {
	const termWidth = 12
	var keys, figures []string
	for _, binding := range listedKeys {
		keys = append(keys, labelled(binding.Help().Key, termWidth, binding.Help().Desc, width)...)
	}
	for _, entry := range meanings {
		figures = append(figures, labelled(entry[0], termWidth, entry[1], width)...)
	}
	return []section{titled("Keys", width, keys), titled("Figures", width, figures)}
}
